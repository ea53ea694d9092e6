"""Reads and writes the immutable msgpack records in the blob store.

An object holds one record or a list of them.
"""

import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, msgpack

from compile_cache_service.batching import batched
from compile_cache_service.storage import layout
from compile_cache_service.storage.backend import Backend

# Objects read at once; few enough that their parts are a modest amount of memory.
READ_BATCH = 128

T = TypeVar("T", bound=Struct)

log = logging.getLogger(__name__)


def read_objects(
    backend: Backend, names: Iterable[str], kind: type[T]
) -> Iterator[dict[str, list[T]]]:
    """Yields batches of decoded objects by name, and skips those that are gone or damaged."""
    one_or_many: Any = kind | list[kind]  # type: ignore[valid-type]
    for batch in batched(names, READ_BATCH):
        decoded = {}
        for name, content in zip(batch, backend.store.read_many(batch), strict=True):
            try:
                if content is not None:
                    found = msgpack.decode(content, type=one_or_many)
                    decoded[name] = found if isinstance(found, list) else [found]
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                log.warning("skipped the damaged object %r: %s", name, error)
        yield decoded


def read_family(backend: Backend, folder: str, kind: type[T]) -> Iterator[list[T]]:
    """Yields every record in a folder, in batches."""
    for objects in read_objects(backend, backend.store.names(folder), kind):
        yield [record for records in objects.values() for record in records]


def write_record(
    backend: Backend, family: str, at: float, record: Struct | Sequence[Struct]
) -> None:
    """Stores a record, or a list of them, as a new object in the folder `family`."""
    backend.store.put(layout.new_record_name(family, at), io.BytesIO(msgpack.encode(record)))
