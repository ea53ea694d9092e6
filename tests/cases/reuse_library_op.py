"""Runs a and b train through the same op, defined with torch.library.define, whose rules name
their arguments differently and read one field of a config that differs; b should hit.
"""

import argparse
import sys

import torch

from tests.support.report import report

config = argparse.Namespace(factor=2, output=f"/runs/{sys.argv[1]}")
torch.library.define("case::copy", "(Tensor x) -> Tensor")
torch.library.impl("case::copy", "CPU", lambda x: x.clone())
torch.library.register_fake("case::copy", lambda x: torch.empty_like(x))
if sys.argv[1] == "a":
    torch.library.register_autograd("case::copy", lambda ctx, grad: grad * config.factor)
else:
    torch.library.register_autograd("case::copy", lambda ctx, upstream: upstream * config.factor)


def gradient(size):
    x = torch.zeros(size, requires_grad=True)
    torch.compiler.reset()
    torch.compile(lambda x: torch.ops.case.copy(x), fullgraph=True)(x).backward(torch.ones(size))
    return x.grad.tolist()


# Two graphs, as compiling the first must not change the key of the second.
report(all(gradient(size) == [2] * size for size in (8, 9)))
