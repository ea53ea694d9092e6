"""Keeps the lists of entries that jobs used, for their next runs to fetch ahead.

A name's lists share one small object, in one of a fixed number of slots. So they need no
collection, and the rare name that takes another's slot costs that job one prefetch.
"""

import io
from collections.abc import Sequence

from msgspec import DecodeError, Struct, msgpack

from compile_cache.protocol.usage import Usage
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease

FOLDER = "v1/usage/"
SLOTS = 1 << 14
# A name keeps this many lists, for different models and ranks, with this many keys in all.
MAX_USAGES = 32
MAX_REFS = 4000
_WRITE_SECONDS = 10.0


class _Slot(Struct):
    """The stored object, which holds the lists of one job or script."""

    name: str
    # Newest first.
    usages: list[Usage]


def recall(backend: Backend, chain: Sequence[str], names: list[str]) -> list[Usage]:
    """Returns the lists that are stored under these names, along the chain of namespaces."""
    places = [(namespace, name) for namespace in chain for name in names]
    contents = backend.store.read_many([_object_name(*place) for place in places])
    found: dict[str, Usage] = {}
    for (_, name), content in zip(places, contents, strict=True):
        for usage in _decode(name, content):
            found.setdefault(usage.id, usage)
    return list(found.values())


def remember(backend: Backend, namespace: str, name: str, usage: Usage) -> bool:
    """Stores a list. Returns False if another request is writing the same slot."""
    object_name = _object_name(namespace, name)
    lease = Lease.new([f"write/{object_name}"], _WRITE_SECONDS)
    if not backend.index.acquire(lease):
        return False
    try:
        before = _decode(name, *backend.store.read_many([object_name]))
        if (after := merged(before, usage)) != before:
            backend.store.put(object_name, io.BytesIO(msgpack.encode(_Slot(name, after))))
    finally:
        backend.index.release(lease)
    return True


def merged(usages: list[Usage], new: Usage) -> list[Usage]:
    """Adds a list, unless an equal one is there. Every rank of a large job may send the same."""
    if any(_content(old) == _content(new) for old in usages):
        return usages
    kept, room = [new], MAX_REFS - len(new.refs)
    for old in usages:
        is_outdated = old.id == new.id or _content(old)[:2] == _content(new)[:2]
        if not is_outdated and len(kept) < MAX_USAGES and len(old.refs) <= room:
            kept.append(old)
            room -= len(old.refs)
    return kept


def _content(usage: Usage) -> tuple[object, ...]:
    return usage.script, set(usage.refs), set(usage.unstorable)


def _object_name(namespace: str, name: str) -> str:
    return f"{FOLDER}{namespace}/{int(name, 16) % SLOTS:04x}"


def _decode(name: str, content: bytes | None) -> list[Usage]:
    try:
        slot = msgpack.decode(content or b"", type=_Slot)
    except (DecodeError, UnicodeDecodeError):
        return []
    return slot.usages if slot.name == name else []
