"""Runs a and b compile the same function with an autocast region; b should hit."""

import torch

from tests.support.report import report


def fn(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return x @ x


x = torch.arange(4.0).view(2, 2)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
