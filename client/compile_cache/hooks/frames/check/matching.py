"""Compares a stored frame with the live one, and says what differs."""

import itertools

import torch

from compile_cache.hooks.frames.check import hints
from compile_cache.hooks.frames.check.bound_entry import DIGEST_BYTES, BoundEntry, digest
from compile_cache.hooks.frames.entry import Entry, EntryMismatch
from compile_cache.hooks.frames.frame import Frame


def bind(frame: Frame, entry: Entry) -> BoundEntry:
    """Raises EntryMismatch unless tracing would read here what it read for the entry."""
    bound = BoundEntry(frame, entry)
    with torch._C.DisableTorchFunction():
        _compare(bound)
        if entry.rewritten and not all(
            eval(guard, bound.scope) for guard in bound.shape_guards(entry.rewritten)
        ):
            raise EntryMismatch("it is stored for other sizes or numbers")
    return bound


def _compare(bound: BoundEntry) -> None:
    agreed = 0.0
    try:
        for found, expected in itertools.zip_longest(bound.observations(), bound.entry.digests):
            if found is None:
                raise EntryMismatch("what it calls changed")
            if expected is None or not expected.startswith(digest(found[1])):
                subject, share = hints.compare(bound, found, (expected or b"")[DIGEST_BYTES:])
                agreed += share
                raise EntryMismatch(f"{subject} changed")
            agreed += 1
    except EntryMismatch as change:
        change.agreed = agreed
        raise
