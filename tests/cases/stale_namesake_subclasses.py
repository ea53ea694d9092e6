"""Two subclasses share a name. In b the first of them scales by another number."""

import sys

import torch

from tests.support.report import report


def scaling_by(factor):
    class Scaled(torch.Tensor):
        def __new__(cls, data):
            return torch.Tensor._make_wrapper_subclass(cls, data.shape, dtype=data.dtype)

        def __init__(self, data):
            self.held = data

        def __repr__(self):
            return "Scaled"

        def __tensor_flatten__(self):
            return ["held"], None

        @classmethod
        def __tensor_unflatten__(cls, inner, *_):
            return cls(inner["held"])

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            result = func(args[0].held, *args[1:], **(kwargs or {}))
            return result * factor if func is torch.ops.aten.neg.default else cls(result)

    return Scaled


def negated(first, second):
    return -first, -second


inputs = [scaling_by(factor)(torch.ones(8)) for factor in (2 if sys.argv[1] == "a" else 3, 5)]
report(all(map(torch.equal, torch.compile(negated, fullgraph=True)(*inputs), negated(*inputs))))
