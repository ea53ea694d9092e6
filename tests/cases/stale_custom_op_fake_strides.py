"""A custom op and its fake function return a row-major result in a and a column-major
one in b. In b the consumer must use the new strides.
"""

import sys

import torch

from tests.support.report import report

STRIDES = (4, 1) if sys.argv[1] == "a" else (1, 4)


@torch.library.custom_op("case::relayout", mutates_args=())
def relayout(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty_strided(x.shape, STRIDES).copy_(x)


@relayout.register_fake
def relayout_fake(x):
    return x.new_empty_strided(x.shape, STRIDES)


def fn(x):
    return relayout(x) + 1


x = torch.arange(16.0).view(4, 4)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
