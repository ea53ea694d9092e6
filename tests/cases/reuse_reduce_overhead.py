"""Runs a and b compile a function that mutates its input with mode="reduce-overhead"; b should
hit.
"""

import torch

from tests.support.report import report


def fn(x):
    return x.mul_(2) + 1


def run(f):
    x = torch.arange(8.0)
    return f(x), x


report(all(map(torch.equal, run(torch.compile(fn, mode="reduce-overhead")), run(fn))))
