"""Two dynamic-shape variants of one graph, told apart only by their shape guards, are
compiled in one order in a and in the other in b; b should hit on both.
"""

import sys

import torch

from tests.support.report import report

SIZES = (8, 5000) if sys.argv[1] == "a" else (6000, 12)


def fn(x):
    return x[:16] * 2


correct = True
for size in SIZES:
    torch.compiler.reset()
    x = torch.arange(float(size))
    correct &= torch.equal(torch.compile(fn, fullgraph=True, dynamic=True)(x), fn(x))
report(correct)
