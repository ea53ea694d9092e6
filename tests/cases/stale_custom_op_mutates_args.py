"""A custom op leaves its second argument alone in a; in b it writes to it and declares
so. In b the write must happen.
"""

import sys

import torch

from tests.support.report import report

MUTATES = () if sys.argv[1] == "a" else ("out",)


@torch.library.custom_op("case::store", mutates_args=MUTATES)
def store(x: torch.Tensor, out: torch.Tensor) -> None:
    if MUTATES:
        out.copy_(x)


@store.register_fake
def store_fake(x, out):
    return None


def fn(x, out):
    store(x, out)
    return x + 1


def run(f):
    out = torch.zeros(8)
    return f(torch.arange(8.0), out), out


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
