"""Tells automatic dynamic shapes of a frame's sizes, as tracing it would have."""

import copy
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from compile_cache.hooks import compat
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.entry import EntryMismatch
from compile_cache.hooks.frames.frame import Frame


def pattern(entry: Any) -> str:
    """Spells which of a value's sizes and strides have been seen to vary."""
    varies = torch._dynamo.pgo.auto_dynamic
    return "/".join(
        "".join("?" if item is varies else "-" for item in _as_tuple(field))
        for field in (entry.scalar, entry.size, entry.stride)
    )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _seen_so_far(frame: Frame) -> Any:
    state = torch._dynamo.pgo.get_code_state()
    return state[compat.code_id(frame.code, frame.closure)].automatic_dynamic


def may_vary(frame: Frame, tensors: Mapping[str, Any]) -> bool:
    """Tells whether tracing may make a size dynamic. `tensors` are named by their sources."""
    if torch.compiler.config.dynamic_sources or not torch._dynamo.config.assume_static_by_default:
        return True
    return any(
        seen.size != tuple(tensors[name].shape) if name in tensors else _has_dynamic_size(seen)
        for name, seen in _seen_so_far(frame).items()
    )


def _has_dynamic_size(seen: Any) -> bool:
    return isinstance(seen.size, tuple) and torch._dynamo.pgo.auto_dynamic in seen.size


def _is_all_dynamic() -> bool:
    """Under `dynamic=True`, having varied decides only whether two sizes share a symbol."""
    config = torch._dynamo.config
    return (
        not config.assume_static_by_default and config.automatic_dynamic_shapes_mark_as == "dynamic"
    )


@contextmanager
def observing(bound: BoundEntry, *, for_good: bool = True) -> Iterator[None]:
    """Records the frame's sizes, undone on failure. Raises EntryMismatch if others are dynamic."""
    pgo, frame = torch._dynamo.pgo, bound.frame
    tracer = types.SimpleNamespace(f_code=frame.code, closure=frame.closure, distributed_state=None)
    state = _seen_so_far(frame)
    # Verify mode compares graphs, so it needs the very same symbols.
    must_agree = not (for_good and _is_all_dynamic())
    before = {name: copy.copy(entry) for name, entry in state.items()}
    is_kept = False
    try:
        for number, stored in enumerate(bound.entry.sources):
            if stored.dynamism is not None:
                seen = _observe(tracer, bound.sources[number].name, bound.values[number])
                if must_agree and pattern(seen) != stored.dynamism:
                    raise EntryMismatch(f"other sizes of {bound.subject(number)} are dynamic")
        yield
        is_kept = for_good
    finally:
        if not is_kept:
            state.clear()
            state.update(before)
    pgo.put_code_state()


def _observe(tracer: Any, name: str, value: Any) -> Any:
    pgo = torch._dynamo.pgo
    if isinstance(value, torch.Tensor):
        seen = torch._dynamo.variables.builder.record_automatic_dynamic(tracer, name, value)
        if marked := getattr(value, "_dynamo_dynamic_indices", ()):  # as `mark_dynamic` left it
            sizes = [
                pgo.auto_dynamic if n in marked else pgo.auto_unset for n in range(value.dim())
            ]
            seen |= pgo.FrameStateSizeEntry.make_size(size=sizes)
        return seen
    return pgo.process_automatic_dynamic(tracer, name, pgo.FrameStateSizeEntry.make_scalar(value))
