"""Two overlapping inputs, one of which is written to, are cut from a larger tensor in b than in
a; b must work on its own.
"""

import sys

import torch

from tests.support.report import report


def fn(x, y):
    x.add_(1)
    return y * 2


def run(f):
    base = torch.arange(8.0 if sys.argv[1] == "a" else 16.0)
    return f(base[:4], base[2:6]), base


report(all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn))))
