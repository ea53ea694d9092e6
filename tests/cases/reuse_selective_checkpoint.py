"""Runs a and b train through the same selective checkpoint policy; b should hit."""

import functools

import torch
from torch.utils import checkpoint as ckpt

from tests.support.report import report


def policy(ctx, op, *args, **kwargs):
    save = op is torch.ops.aten.mm.default
    return ckpt.CheckpointPolicy.MUST_SAVE if save else ckpt.CheckpointPolicy.PREFER_RECOMPUTE


contexts = functools.partial(ckpt.create_selective_checkpoint_contexts, policy)


def fn(x):
    return ckpt.checkpoint(lambda y: y @ y @ y, x, use_reentrant=False, context_fn=contexts)


def run(f):
    x = torch.arange(4.0).view(2, 2).requires_grad_()
    f(x).backward(torch.ones(2, 2))
    return x.grad


report(torch.equal(run(torch.compile(fn, fullgraph=True)), run(fn)))
