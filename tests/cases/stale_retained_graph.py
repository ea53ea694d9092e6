"""The backward of run a may overwrite what the forward saved. Run b keeps its graph and runs the
backward twice, which must work as it does without a cache.
"""

import sys

import torch

from tests.support.report import report


def fn(x):
    return (x @ x).sin()


def run(f):
    x = torch.arange(4.0).view(2, 2).requires_grad_()
    out = f(x)
    if sys.argv[1] == "b":
        out.backward(torch.ones(2, 2), retain_graph=True)
    out.backward(torch.ones(2, 2))
    return x.grad


report(torch.allclose(run(torch.compile(fn, fullgraph=True)), run(fn)))
