"""A local variable is renamed between a and b; b should hit."""

import sys

import torch

from tests.support.report import report

if sys.argv[1] == "a":

    def fn(x):
        doubled = x * 2
        return doubled + 1
else:

    def fn(x):
        twice = x * 2
        return twice + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
