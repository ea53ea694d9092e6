"""Compares a stored frame with the live one, and says what differs."""

import itertools

import torch

from compile_cache.hooks.frames.check.bound_entry import (
    DIGEST_BYTES,
    BoundEntry,
    Observation,
    digest,
)
from compile_cache.hooks.frames.check.state import Attributes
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
            if found is None or digest(found[1]) != expected:
                if found and expected and type(found[1]) is Attributes:
                    agreed += found[1].share_unchanged(expected[DIGEST_BYTES:])
                raise EntryMismatch(f"{_subject(bound, found, expected or b'')} changed")
            agreed += 1
    except EntryMismatch as change:
        change.agreed = agreed
        raise


def _subject(bound: BoundEntry, found: Observation | None, expected: bytes) -> str:
    if found is None:
        return "what it calls"
    subject, description = bound.subject(found[0]), found[1]
    if type(description) is not Attributes:
        return subject
    name = description.first_changed(expected[DIGEST_BYTES:])
    return f"{subject}.{name}" if name else f"the state of {subject}"
