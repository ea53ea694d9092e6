"""Runs a and b compile the same training step with the C++ wrapper; b should hit."""

import torch

from tests.support.report import report

torch._inductor.config.cpp_wrapper = True


def fn(x):
    return x * x


def run(f):
    x = torch.arange(8.0, requires_grad=True)
    out = f(x)
    out.backward(torch.ones(8))
    return out, x.grad


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
