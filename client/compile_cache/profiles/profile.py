"""Defines a shape profile, the join of two, and how one is keyed and stored."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from compile_cache.core.bundle import Files
from compile_cache.errors import DamagedEntry
from compile_cache.keys.key import opaque
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache.protocol.parts import Parts
from compile_cache.settings import as_label

T = TypeVar("T")

KIND = "profile"
VARIES = "?"
# A later format takes another name, and readers pass over variants that lack theirs.
_FILE = "profile-v1"

# This is one value, one for each dimension, or None if nothing was seen. Values are only compared,
# so they are text: no number is too large, and NaN equals itself.
Seen = str | tuple[str, ...] | None


class Shape(msgspec.Struct, frozen=True, array_like=True):
    """Holds what was seen of an input. The fields that do not apply to its type are VARIES."""

    scalar: Seen = None
    size: Seen = None
    stride: Seen = None


# A profile maps a function and then an input to its shape. It is never changed in place.
Profile = Mapping[str, Mapping[str, Shape]]


def _join_seen(a: Seen, b: Seen) -> Seen:
    if a is None or a == b:
        return b
    if b is None:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(x if x == y else VARIES for x, y in zip(a, b, strict=True))
    return VARIES


def join_shapes(a: Shape, b: Shape) -> Shape:
    return Shape(
        _join_seen(a.scalar, b.scalar), _join_seen(a.size, b.size), _join_seen(a.stride, b.stride)
    )


def _join_maps(a: Mapping[str, T], b: Mapping[str, T], both: Callable[[T, T], T]) -> dict[str, T]:
    differing = {name: both(a[name], b[name]) for name in a.keys() & b if a[name] != b[name]}
    return {**a, **b, **differing}


def join(a: Profile, b: Profile) -> Profile:
    """Merges two profiles. It is commutative, associative and idempotent, so no write is lost."""
    return _join_maps(a, b, lambda x, y: _join_maps(x, y, join_shapes))


def covers(profile: Profile, other: Profile) -> bool:
    return join(profile, other) == profile


def to_files(profile: Profile) -> Files:
    return {_FILE: msgspec.msgpack.encode(profile, order="deterministic")}


def from_files(files: Files) -> Profile:
    if _FILE not in files:
        return {}
    try:
        return msgspec.msgpack.decode(files[_FILE], type=dict[str, dict[str, Shape]])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedEntry(f"the shape profile cannot be read: {error}") from None


def key_parts(job_id: str, tag: str) -> Parts:
    """Leaves out the rank and the platform, since a profile cannot make a result wrong."""
    parts = {"PyTorch's job id": as_label(job_id.strip(), MAX_TEXT_LENGTH)}
    return parts | ({"the cache key tag": opaque(tag)} if tag else {})
