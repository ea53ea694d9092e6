"""Code that only AOTAutograd traces walks a set, whose order follows each machine's hash seed."""

import torch

from tests.support.report import report

NAMES = set("abcdefgh")


@torch.compiler.allow_in_graph
def in_the_sets_order(x):
    return torch.stack([x[ord(name) - ord("a")] for name in NAMES])


x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: in_the_sets_order(x))(x), in_the_sets_order(x)))
