"""Runs a and b train under compiled autograd, with a CPU scalar and changing sizes; b should hit
on the forward and the backward.
"""

import torch

from tests.support.report import report

torch._dynamo.config.compiled_autograd = True
weight = torch.arange(4.0).requires_grad_()


def loss_of(x, scale):
    return (x * weight * scale).sum()


def step(x, scale):
    loss_of(x, scale).backward()


def run(f):
    weight.grad = None
    for rows in (2, 3, 5):
        f(torch.ones(rows, 4), torch.tensor(float(rows)))
    return weight.grad


correct = torch.equal(run(torch.compile(step)), run(step))
report(correct and torch._dynamo.utils.counters["compiled_autograd"]["captures"] > 0)
