"""Tells automatic dynamic shapes of a frame's sizes, as tracing it would have."""

import copy
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from compile_cache.hooks import compat
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.entry import EntryMismatch


def pattern(entry: Any) -> str:
    """Spells which of a value's sizes and strides have been seen to vary."""
    varies = torch._dynamo.pgo.auto_dynamic
    return "/".join(
        "".join("?" if item is varies else "-" for item in _as_tuple(field))
        for field in (entry.scalar, entry.size, entry.stride)
    )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


@contextmanager
def observing(bound: BoundEntry, *, for_good: bool = True) -> Iterator[None]:
    """Records the frame's sizes, undone on failure. Raises EntryMismatch if others are dynamic."""
    pgo, frame = torch._dynamo.pgo, bound.frame
    tracer = types.SimpleNamespace(f_code=frame.code, closure=frame.closure, distributed_state=None)
    state = pgo.get_code_state()[compat.code_id(frame.code, frame.closure)].automatic_dynamic
    before = {name: copy.copy(entry) for name, entry in state.items()}
    is_kept = False
    try:
        for number, stored in enumerate(bound.entry.sources):
            if stored.dynamism is not None:
                seen = _observe(tracer, bound.sources[number].name, bound.values[number])
                if pattern(seen) != stored.dynamism:
                    raise EntryMismatch(f"other sizes of {bound.subject(number)} are dynamic")
        yield
        is_kept = for_good
    finally:
        if not is_kept:
            state.clear()
            state.update(before)
    pgo.put_code_state()


def _observe(tracer: Any, name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch._dynamo.variables.builder.record_automatic_dynamic(tracer, name, value)
    pgo = torch._dynamo.pgo
    return pgo.process_automatic_dynamic(tracer, name, pgo.FrameStateSizeEntry.make_scalar(value))
