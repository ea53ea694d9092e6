"""The body of a function under allow_in_graph is edited between a and b; b must run the
new body.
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


torch.compiler.allow_in_graph(scale)


def fn(x):
    return scale(x)


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
