"""A custom op and the plain-function pre-grad pass that inlines it both scale by 2 in a
and by 3 in b; b must use the new pass.
"""

import sys

import torch

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


@torch.library.custom_op("case::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR


@scale.register_fake
def scale_fake(x):
    return torch.empty_like(x)


def inline_scale(graph):
    for node in graph.nodes:
        if node.target is torch.ops.case.scale.default:
            node.target = torch.ops.aten.mul.Tensor
            node.args = (node.args[0], FACTOR)


torch._inductor.config.pre_grad_custom_pass = inline_scale


def fn(x):
    return scale(x)


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
