"""Lets the graphs that DDPOptimizer splits at bucket boundaries hit on the AOTAutograd layer.

Torch 2.11 to 2.16 bypass them, since `fakify_first_call` runs each once on fake tensors
(https://github.com/pytorch/pytorch/pull/120523). On a hit, the traced graph answers that call. That
is right only if Inductor kept the outputs' strides, which is checked before storing.
"""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import compiling, patching, remedies
from compile_cache.hooks.graphs.graph import AotGraph

_thread = threading.local()


def install(module: ModuleType) -> None:
    if hasattr(module, "SubmodCompiler"):
        patching.wrap(module.SubmodCompiler, "compile_submod", _compile_submod)
        return
    patching.wrap(module.FakifiedOutWrapper, "pre_compile", _pre_compile)
    patching.wrap(module.FakifiedOutWrapper, "post_compile", _post_compile)


def is_in_bucket() -> bool:
    context = torch._guards.TracingContext.try_get()
    return bool(context and (context.fakify_first_call or context is vars(_thread).get("bucket")))


def _compile_submod(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    """Remembers that a bucket is being compiled, in case `fakify_first_call` is cleared too late.

    Torch 2.11 to 2.15 clear it in a `__del__`, which in 2.15 waits for a garbage collection. The
    client shifts those, and one that falls within the next bucket's compile would crash the job.
    """
    _thread.bucket = torch._guards.TracingContext.try_get() if is_in_bucket() else None
    try:
        return original(*args, **kwargs)
    finally:
        _thread.bucket = None


def _pre_compile(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if is_in_bucket():
        torch._guards.TracingContext.get().fakify_first_call = True
    return original(*args, **kwargs)


def _post_compile(
    original: patching.Original, self: Any, compiled_fn: Any, *args: Any, **kwargs: Any
) -> Any:
    graph = compiling.innermost(AotGraph)
    if graph is None or not self.needs_post_compile:
        return original(self, compiled_fn, *args, **kwargs)
    traced = list(self.out_metas)
    wrapped = original(self, compiled_fn, *args, **kwargs)
    metadata = kwargs["runtime_metadata"]
    visible = metadata.num_mutated_inp_runtime_indices + metadata.num_outputs
    # PyTorch replaces each output whose strides Inductor changed.
    if any(old is not new for old, new in zip(traced[:visible], self.out_metas, strict=False)):
        graph.unstorable = Bypass(
            "Inductor changed the strides of a DDP bucket's outputs",
            f"Leave keep_output_stride on and pad_outputs off. {remedies.STEPS_DOWN}",
        )
    return wrapped


def adapt_hit(compiled: Callable[[list[Any]], Any], entry: Any, gm: Any) -> Any:
    if not is_in_bucket():
        return compiled
    context = torch._guards.TracingContext.get()
    context.fw_metadata = entry.runtime_metadata
    lifted = len(dict(gm.named_parameters(remove_duplicate=False))) + len(
        dict(gm.named_buffers(remove_duplicate=False))
    )
    first_call = [(context, gm)]

    def run(args: list[Any]) -> Any:
        if not first_call:
            return compiled(args)
        context, gm = first_call.pop()
        # Lazily compiled backwards count the buckets down to find their metadata. This one's
        # never will, so it must not be counted.
        context.ddp_optimizer_ctx.curr_bucket -= 1
        context.ddp_optimizer_ctx.metadata_per_bucket.pop()
        return gm(*args[lifted:])

    run._boxed_call = True  # type: ignore[attr-defined]
    run.__wrapped__ = compiled  # type: ignore[attr-defined]
    return run
