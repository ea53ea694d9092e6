"""Runs a and b compile the same training step through an unchanged custom op; b should
hit.
"""

import torch

from tests.support.report import report


@torch.library.custom_op("case::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@double.register_fake
def double_fake(x):
    return torch.empty_like(x)


def backward(ctx, grad):
    return grad * 2


double.register_autograd(backward)


def fn(x):
    return double(x)


def run(f):
    x = torch.arange(8.0, requires_grad=True)
    out = f(x)
    out.backward(torch.ones(8))
    return out, x.grad


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
