"""A custom op and the Inductor lowering registered for it both scale by 2 in a and by 3
in b; b must use the new lowering.
"""

import sys

import torch
from torch._inductor.lowering import lowerings, register_lowering

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


@torch.library.custom_op("case::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR


@scale.register_fake
def scale_fake(x):
    return torch.empty_like(x)


@register_lowering(torch.ops.case.scale.default)
def scale_lowering(x):
    return lowerings[torch.ops.aten.mul.Tensor](x, FACTOR)


def fn(x):
    return scale(x)


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
