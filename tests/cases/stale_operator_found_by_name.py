"""A composite op calls another that it finds by a computed name, and that other is edited between
a and b; b must run the new one.
"""

import sys

import torch

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3
lib = torch.library.Library("case", "DEF")
for name in ("outer", "inner"):
    lib.define(f"{name}(Tensor x) -> Tensor")
lib.impl("inner", lambda x: x * FACTOR, "CompositeImplicitAutograd")
lib.impl(
    "outer",
    lambda x: getattr(torch.ops.case, "".join(["in", "ner"]))(x),
    "CompositeImplicitAutograd",
)


def fn(x):
    return torch.ops.case.outer(x)


x = torch.arange(8.0)
report(torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x)))
