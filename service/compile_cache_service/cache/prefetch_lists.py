"""Keeps the lists of entries that jobs used, for their next runs to fetch ahead."""

import io
from collections.abc import Sequence

from msgspec import msgpack

from compile_cache.protocol.usage import Usage
from compile_cache.store_format.usage import Slot, decode, merged, slot_name
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease

_WRITE_SECONDS = 10.0


def recall(backend: Backend, chain: Sequence[str], names: list[str]) -> list[Usage]:
    """Returns the lists that are stored under these names, along the chain of namespaces."""
    places = [(namespace, name) for namespace in chain for name in names]
    contents = backend.store.read_many([slot_name(*place) for place in places])
    found: dict[str, Usage] = {}
    for (_, name), content in zip(places, contents, strict=True):
        for usage in decode(name, content).usages:
            found.setdefault(usage.id, usage)
    return list(found.values())


def remember(backend: Backend, namespace: str, name: str, usage: Usage) -> bool:
    """Stores a list. Returns False if another request is writing the same slot."""
    object_name = slot_name(namespace, name)
    lease = Lease.new([f"write/{object_name}"], _WRITE_SECONDS)
    if not backend.index.acquire(lease):
        return False
    try:
        before = decode(name, *backend.store.read_many([object_name])).usages
        if (after := merged(before, usage)) != before:
            backend.store.put(object_name, io.BytesIO(msgpack.encode(Slot(name, after))))
    finally:
        backend.index.release(lease)
    return True
