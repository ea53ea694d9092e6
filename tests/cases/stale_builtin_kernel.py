"""Run b overrides the kernel of one of PyTorch's own composite operators; b must trace the
override.
"""

import sys

import torch

from tests.support.report import report

lib = torch.library.Library("aten", "IMPL")
if sys.argv[1] == "b":
    lib.impl("multiply.Scalar", lambda x, other: x * 3, "CompositeImplicitAutograd")


def fn(x):
    return torch.ops.aten.multiply.Scalar(x, 2)


x = torch.arange(8.0)
report(torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x)))
