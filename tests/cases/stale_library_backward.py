"""The backwards that torch.library registers for a library op and for one of PyTorch's own are
edited between a and b; b must give the new gradients.
"""

import sys

import torch

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3
torch.library.define("case::copy", "(Tensor x) -> Tensor")
torch.library.impl("case::copy", "CPU", lambda x: x.clone())
torch.library.register_fake("case::copy", lambda x: torch.empty_like(x))


def is_right(name, fn):
    torch.library.register_autograd(name, lambda ctx, grad: grad * FACTOR)
    x = torch.zeros(8, requires_grad=True)
    torch.compile(fn, fullgraph=True)(x).backward(torch.ones(8))
    return x.grad.tolist() == [FACTOR] * 8


report(
    is_right("case::copy", lambda x: torch.ops.case.copy(x))
    and is_right("aten::sinh", lambda x: x.sinh())
)
