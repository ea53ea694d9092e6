"""Runs a and b compile the same training step through a torch.autograd.Function; b
should hit.
"""

import torch

from tests.support.report import report


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def fn(x):
    return Double.apply(x)


def run(f):
    x = torch.arange(8.0, requires_grad=True)
    out = f(x)
    out.backward(torch.ones(8))
    return out, x.grad


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
