"""A custom op and its fake function return float32 in a and int32 in b. In b the code
that consumes the result must read it as int32.
"""

import sys

import torch

from tests.support.report import report

DTYPE = torch.float32 if sys.argv[1] == "a" else torch.int32


@torch.library.custom_op("case::convert", mutates_args=())
def convert(x: torch.Tensor) -> torch.Tensor:
    return x.to(DTYPE, copy=True)


@convert.register_fake
def convert_fake(x):
    return torch.empty_like(x, dtype=DTYPE)


def fn(x):
    return convert(x) + 0.5


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
