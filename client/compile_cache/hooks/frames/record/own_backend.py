"""Watches a backend of the program's own, for what would make it wrong to skip on a hit."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from compile_cache.hooks.frames import backends
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import graphs, recording
from compile_cache.hooks.frames.record.recording import Recording

# A frame's digests cover these properties and methods of its inputs.
_METADATA = frozenset(
    "device dtype layout shape ndim requires_grad is_cpu is_cuda is_xpu is_meta is_nested is_sparse"
    " is_mkldnn size stride dim numel element_size is_contiguous is_floating_point is_complex"
    " get_device __len__".split()
)


class _InputWatch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notices a backend that computes with the example inputs, as one that calibrates does."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self._inputs = {id(value) for value in inputs if isinstance(value, torch.Tensor)}
        self.used: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "a function")
        name = getattr(func.__self__, "__name__", name) if name == "__get__" else name
        given = torch.utils._pytree.tree_leaves((args, kwargs))
        if name not in _METADATA and not self._inputs.isdisjoint(map(id, given)):
            self.used = self.used or name
        return func(*args, **(kwargs or {}))


def run(frame: Frame, active: Recording, call: Callable[[], Any], gm: Any, inputs: Any) -> Any:
    before = None
    with recording.absorbing(active):
        active.trace.handed_over.append(contents := graphs.contents_of(gm, inputs))
        if contents.held:  # the backend could bake their values in
            raise frame_bypass(Refusal.GRAPH_CONSTANT, "tensor")
        active.trace.options = graphs.inductor_options()
        before = None if backends.is_answered_for(frame) else backends.own_parts(frame)
    if before is None:
        return call()
    with _InputWatch(inputs) as watch:
        active.backend_mode = watch
        compiled = call()
    with recording.absorbing(active):
        if watch.used:
            raise frame_bypass(Refusal.BACKEND_READS_INPUTS, watch.used)
        if backends.own_parts(frame) != before or graphs.changed_options(active.trace.options):
            raise frame_bypass(Refusal.BACKEND_CHANGES_STATE)
    return compiled
