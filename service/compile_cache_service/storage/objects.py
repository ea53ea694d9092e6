"""Decodes the msgpack objects of a blob store, a batch at a time."""

import logging
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from compile_cache_service.batching import batched
from compile_cache_service.storage.blob_store import BlobStore

# Objects read at once; few enough that their parts are a modest amount of memory.
READ_BATCH = 128

T = TypeVar("T")

log = logging.getLogger(__name__)


def decoded_objects(
    store: BlobStore, names: Iterable[str], kind: type[T]
) -> Iterator[dict[str, T | None]]:
    """Yields batches by name. None stands for an object that is gone or damaged."""
    for batch in batched(names, READ_BATCH):
        decoded: dict[str, T | None] = dict.fromkeys(batch)
        for name, content in zip(batch, store.read_many(batch), strict=True):
            try:
                if content is not None:
                    decoded[name] = msgspec.msgpack.decode(content, type=kind)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                log.warning("skipped the damaged object %r: %s", name, error)
        yield decoded
