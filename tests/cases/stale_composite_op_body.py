"""The CompositeImplicitAutograd kernel of a library op is edited between a and b; b
must run the new kernel.
"""

import sys

import torch

from tests.support.report import report

if sys.argv[1] == "a":

    def scale(x):
        return x * 2
else:

    def scale(x):
        return x * 3


lib = torch.library.Library("case", "DEF")
lib.define("scale(Tensor x) -> Tensor")
lib.impl("scale", scale, "CompositeImplicitAutograd")


def fn(x):
    return torch.ops.case.scale(x)


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
