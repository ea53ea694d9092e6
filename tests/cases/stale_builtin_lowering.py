"""Run b replaces the lowering of one of PyTorch's own operators with another of PyTorch's; b must
use the replacement.
"""

import sys

import torch
from torch._inductor.lowering import lowerings

from tests.support.report import report

aten = torch.ops.aten
if sys.argv[1] == "b":
    lowerings[aten.mul.Tensor] = lowerings[aten.add.Tensor]

x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: x * 2)(x), x * 2 if sys.argv[1] == "a" else x + 2))
