"""Runs a and b compile a training graph and run only its forward; b should hit."""

import torch

from tests.support.report import report


def fn(x):
    return x @ x


x = torch.arange(4.0).view(2, 2).requires_grad_()
report(torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x)))
