"""A tensor that is baked into the graph as a constant has different values in a and b;
b must use the new values.
"""

import sys

import torch

from tests.support.report import report

FILL = 2.0 if sys.argv[1] == "a" else 3.0


@torch.compiler.assume_constant_result
def table():
    return torch.full((16,), FILL)


def fn(x):
    return x * table()


x = torch.arange(16.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
