"""The two arguments are views of separate tensors in a and two views of the very same
elements in b. In b both writes must land on the one tensor.
"""

import sys

import torch

from tests.support.report import report


def fn(x, y):
    x.add_(1)
    y.mul_(2)
    return x + y


def run(f):
    base = torch.arange(8.0)
    other = base.clone() if sys.argv[1] == "a" else base
    return f(base.view(8), other.view(8)), base


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
