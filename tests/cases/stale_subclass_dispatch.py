"""The __torch_dispatch__ of a wrapper tensor subclass scales results by 2 in a and by 3
in b; b must follow the new dispatch.
"""

import sys

import torch

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):  # torch 2.11 prints it while tracing
        return "Wrapper"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, meta, size, stride):
        return Wrapper(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args = [a.inner if isinstance(a, Wrapper) else a for a in args]
        out = func(*args, **(kwargs or {}))
        return out * FACTOR if func is torch.ops.aten.add.Tensor else Wrapper(out)


def fn(x):
    return x + 1


x = Wrapper(torch.arange(8.0))
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
