"""Hashes named parts into keys."""

import hashlib
from collections.abc import Mapping

import msgspec

from compile_cache.protocol.parts import OPAQUE, Parts

# Raise this only to correct a wrong hit, since every older entry then misses.
SCHEME_PART = {"the key scheme": "2"}


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="deterministic")).hexdigest()


def merged(*sections: Parts) -> Parts:
    """Joins the sections of a key. A name with two values is refused, as one would be lost."""
    parts: Parts = {}
    for section in sections:
        for name in parts.keys() & section.keys():
            if parts[name] != section[name]:
                raise ValueError(f"two parts of a key are named {name!r}")
        parts |= section
    return parts


def key_of(kind: str, parts: Parts) -> str:
    return _hash((kind, parts))


def variant_of(condition: str, dependencies: Mapping[str, Parts]) -> str:
    return _hash((condition, dict(dependencies)))[:32]


def opaque(data: str | bytes) -> str:
    """Returns a digest to use as a part's value, which shows only whether `data` changed."""
    raw = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return OPAQUE + hashlib.sha256(raw).hexdigest()[:32]
