"""Compiles graphs that between them have every section of a key."""

import torch
import torch._inductor.fx_passes.post_grad as post_grad
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch.testing._internal.two_tensor import TwoTensor

from tests.support.report import report

OPTIONS = {"repeats": 2}


@torch.library.custom_op("pinned::copy", mutates_args=())
def copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


copy.register_fake(torch.empty_like)
copy.register_autograd(lambda ctx, grad: grad)


@torch.compiler.allow_in_graph
def square(x):
    return x @ x


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(2))

    def forward(self, x):
        for _ in range(OPTIONS["repeats"]):
            x = x @ self.weight
        return copy(square(x))


def with_a_break(x, y):
    x = x @ torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    torch._dynamo.graph_break()
    return x @ y


def on_views(x, y):
    return x @ y


def any_size(x):
    return x @ x.T


def on_a_subclass(x):
    return x @ x


def across_ranks(x):
    return collectives.all_reduce(x @ x, "sum", dist.group.WORLD)


def patched(graph):
    return original(graph)


original, post_grad.remove_noop_ops = post_grad.remove_noop_ops, patched
x = torch.ones(2, 2)
torch.compile(Block())(x).backward(x)
torch.compile(with_a_break)(x, x)
torch.compile(on_views)(*torch.ones(4, 2).chunk(2))
torch.compile(any_size, dynamic=True)(torch.ones(3, 5))
torch.compile(on_a_subclass)(TwoTensor(x, x.clone()))
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.compile(across_ranks)(x)
report()
