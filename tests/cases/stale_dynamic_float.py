"""A Python float argument of a dynamically compiled function is 0.25 in a and 0.5 in b;
b must use the new value.
"""

import sys

import torch

from tests.support.report import report

SLOPE = 0.25 if sys.argv[1] == "a" else 0.5


def fn(x, slope):
    return torch.nn.functional.leaky_relu(x, slope) * slope


x = torch.arange(-4.0, 4.0)
compiled = torch.compile(fn, fullgraph=True, dynamic=True)
correct = torch.equal(compiled(x, SLOPE), fn(x, SLOPE))
report(correct)
