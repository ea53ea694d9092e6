"""Reads and writes the immutable msgpack records in the blob store.

An object holds one record or a list of them.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct, msgpack

from compile_cache.store_format import layout
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.objects import decoded_objects

T = TypeVar("T", bound=Struct)


def read_objects(
    backend: Backend, names: Iterable[str], kind: type[T]
) -> Iterator[dict[str, list[T]]]:
    """Yields batches of decoded objects by name, and skips those that are gone or damaged."""
    one_or_many: Any = kind | list[kind]  # type: ignore[valid-type]
    for batch in decoded_objects(backend.store, names, one_or_many):
        found = ((name, it) for name, it in batch.items() if it is not None)
        yield {name: it if isinstance(it, list) else [it] for name, it in found}


def read_family(backend: Backend, folder: str, kind: type[T]) -> Iterator[list[T]]:
    """Yields every record in a folder, in batches."""
    for objects in read_objects(backend, backend.store.names(folder), kind):
        yield [record for records in objects.values() for record in records]


def write_record(
    backend: Backend, family: str, at: float, record: Struct | Sequence[Struct]
) -> None:
    """Stores a record, or a list of them, as a new object in the folder `family`."""
    backend.store.put(layout.new_record_name(family, at), io.BytesIO(msgpack.encode(record)))
