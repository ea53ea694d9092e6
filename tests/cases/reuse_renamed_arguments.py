"""An argument is renamed between a and b; b should hit."""

import sys

import torch

from tests.support.report import report

if sys.argv[1] == "a":

    def fn(x):
        return x * 2 + 1
else:

    def fn(values):
        return values * 2 + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
