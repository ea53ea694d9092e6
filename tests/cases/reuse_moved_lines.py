"""The same function sits on other source lines in b than in a; b should hit."""

import sys

import torch

from tests.support.report import report

if sys.argv[1] == "a":

    def fn(x):
        return x * 2 + 1
else:

    def fn(x):
        # This comment moves the body down as well.
        return x * 2 + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
