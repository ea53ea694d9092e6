"""An operator that the graph does not use is edited between a and b, and the input is another
slice of its dataset; b should hit.
"""

import sys

import torch
from torch._inductor.lowering import lowerings, register_lowering

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


@torch.library.custom_op("case::unused", mutates_args=())
def unused(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR


unused.register_autograd(lambda ctx, grad: grad * FACTOR)
register_lowering(torch.ops.case.unused.default)(
    lambda x: lowerings[torch.ops.aten.mul.Tensor](x, FACTOR)
)


def fn(x):
    return x * 2 + 1


x = torch.arange(64.0)[FACTOR : FACTOR + 8]
report(torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x)))
