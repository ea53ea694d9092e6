"""The backward of a torch.autograd.Function scales by 3 in a and by 2 in b; b must give
the new gradient.
"""

import sys

import torch

from tests.support.report import report

FACTOR = 3 if sys.argv[1] == "a" else 2


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * FACTOR


def fn(x):
    return Double.apply(x)


def run(f):
    x = torch.arange(8.0, requires_grad=True)
    out = f(x)
    out.backward(torch.ones(8))
    return out, x.grad


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
