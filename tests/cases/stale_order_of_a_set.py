"""The compiled code walks a set of strings, whose order follows each machine's hash seed."""

import torch

from tests.support.report import report

NAMES = frozenset("abcdefgh")


def in_the_sets_order(x):
    return torch.stack([x[ord(name) - ord("a")] for name in NAMES])


x = torch.arange(8.0)
report(torch.equal(torch.compile(in_the_sets_order, fullgraph=True)(x), in_the_sets_order(x)))
