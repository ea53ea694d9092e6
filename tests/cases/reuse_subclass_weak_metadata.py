"""Runs a and b pass the same tensor subclass, whose metadata holds a weak dictionary
that pickle refuses; b should hit.
"""

import weakref

import torch

from tests.support.report import report

REGISTRY = weakref.WeakValueDictionary()


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):  # torch 2.11 prints it while tracing
        return "Wrapper"

    def __tensor_flatten__(self):
        return ["inner"], {"registry": REGISTRY}

    @staticmethod
    def __tensor_unflatten__(tensors, meta, size, stride):
        return Wrapper(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args = [a.inner if isinstance(a, Wrapper) else a for a in args]
        out = func(*args, **(kwargs or {}))
        return out if func is torch.ops.aten.add.Tensor else Wrapper(out)


def fn(x):
    return x + 1


x = Wrapper(torch.arange(8.0))
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
