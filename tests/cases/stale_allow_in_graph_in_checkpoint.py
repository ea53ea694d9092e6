"""A function under allow_in_graph, called inside an activation checkpoint, is edited
between a and b. Output and gradient in b must come from the new body.
"""

import sys

import torch
from torch.utils.checkpoint import checkpoint

from tests.support.report import report

if sys.argv[1] == "a":

    def scale(x):
        return x * 2
else:

    def scale(x):
        return x * 3


torch.compiler.allow_in_graph(scale)


def block(x):
    return scale(x)


def fn(x):
    return checkpoint(block, x, use_reentrant=False)


def run(f):
    x = torch.arange(8.0, requires_grad=True)
    out = f(x)
    out.backward(torch.ones(8))
    return out, x.grad


correct = all(map(torch.equal, run(torch.compile(fn, fullgraph=True)), run(fn)))
report(correct)
