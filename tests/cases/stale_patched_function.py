"""Run b replaces a library function that the compiled code calls, and no source file
changes; b must call the replacement.
"""

import sys

import torch
import torch.nn.functional as F

from tests.support.report import report

if sys.argv[1] == "b":
    F.gelu = F.relu


def fn(x):
    return F.gelu(x) * 2


x = torch.linspace(-2, 2, 8)
correct = torch.allclose(torch.compile(fn, fullgraph=True)(x), fn(x), atol=1e-5)
torch.compiler.save_cache_artifacts()  # PyTorch's Dynamo cache writes only here
report(correct)
