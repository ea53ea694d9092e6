"""Run a never runs the backward of a training graph, and run b does; b must get the gradient."""

import sys

import torch

from tests.support.report import report


def fn(x):
    return x @ x


def run(f):
    x = torch.arange(4.0).view(2, 2).requires_grad_()
    out = f(x)
    if sys.argv[1] == "a":
        return out
    out.backward(torch.ones(2, 2))
    return x.grad


report(torch.equal(run(torch.compile(fn, fullgraph=True)), run(fn)))
