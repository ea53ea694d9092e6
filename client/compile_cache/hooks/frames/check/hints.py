"""Adds a byte to a digest for each thing that it covers, by which a reader names what differs."""

import zlib
from typing import Any

import torch

from compile_cache.hooks.frames.check.bound_entry import BoundEntry, Observation, Place
from compile_cache.hooks.frames.check.identities import hook_counts
from compile_cache.hooks.frames.check.state import Attributes
from compile_cache.hooks.frames.check.tensors import named_parts


def of(bound: BoundEntry, found: Observation) -> bytes:
    return bytes(zlib.crc32(ascii(each).encode()) & 0xFF for each in _parts(bound, found))


def compare(bound: BoundEntry, found: Observation, theirs: bytes) -> tuple[str, float]:
    """Returns what changed, in the user's words, and the share of the parts that did not.

    The share stays under 1, as hints may agree where the parts do not.
    """
    subject, ours = bound.subject(found[0]), of(bound, found)
    agrees = [a == b for a, b in zip(ours, theirs, strict=False)]
    share = sum(agrees) / (len(ours) + 1)
    is_state = type(found[1]) is Attributes
    if len(ours) != len(theirs) or all(agrees):
        return f"the state of {subject}" if is_state else subject, share
    name, _ = _parts(bound, found)[agrees.index(False)]
    return f"{subject}.{name}" if is_state else f"{name} of {subject}", share


def _parts(bound: BoundEntry, found: Observation) -> list[tuple[str, Any]]:
    number, description = found
    if type(description) is Attributes:
        return description
    if type(description) is not Place:
        return []
    if description.layout:
        return named_parts(description.layout)
    value = bound.values[number]
    return [("the hooks", hook_counts(value))] if issubclass(type(value), torch.nn.Module) else []
