"""Run a has one intra-op thread and run b has two. Run b must not reuse the kernel that
was specialised for one thread, and its sum must match eager.
"""

import sys

import torch

from tests.support.report import report

torch.set_num_threads(1 if sys.argv[1] == "a" else 2)


def fn(x):
    return (x + 1).sum()


x = torch.ones(1 << 16)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
