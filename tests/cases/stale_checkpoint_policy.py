"""A selective checkpoint policy saves the result of an op in a and recomputes it in b.
In b the op must run as often as it does in eager.
"""

import sys

import torch
from torch.utils import checkpoint as ckpt

from tests.support.report import report

Policy = ckpt.CheckpointPolicy
CHOICE = Policy.MUST_SAVE if sys.argv[1] == "a" else Policy.MUST_RECOMPUTE
calls = []


@torch.library.custom_op("case::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    calls.append(None)
    return x * 2


double.register_fake(lambda x: torch.empty_like(x))
double.register_autograd(lambda ctx, grad: grad * 2)


def policy(ctx, op, *args, **kwargs):
    return CHOICE if op is torch.ops.case.double.default else Policy.PREFER_RECOMPUTE


def contexts():
    return ckpt.create_selective_checkpoint_contexts(policy)


def block(x):
    return double(x).square()


def fn(x):
    return ckpt.checkpoint(block, x, use_reentrant=False, context_fn=contexts)


def run(f):
    calls.clear()
    x = torch.arange(8.0, requires_grad=True)
    f(x).backward(torch.ones(8))
    return x.grad.tolist(), len(calls)


correct = run(torch.compile(fn, fullgraph=True)) == run(fn)
report(correct)
