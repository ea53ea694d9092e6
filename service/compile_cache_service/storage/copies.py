"""Keeps a copy of many small objects that never change in one, so that reading them is one request.

The objects themselves stay the truth: a copy counts only for a name that the caller has listed.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
import zstandard

from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.blob_store import BlobStore

T = TypeVar("T")

FOLDER = "v1/copies/"
# Fewer objects than this are read about as quickly by themselves.
WORTH_A_COPY = 32


def read_all(store: BlobStore, subject: str, names: Sequence[str]) -> dict[str, bytes]:
    """Leaves out what is gone. It writes the copy again if that lacked many."""
    known: dict[str, bytes] = {}
    if len(names) >= WORTH_A_COPY:
        known = read(store, subject, dict[str, bytes]) or {}
    lacking = [name for name in names if name not in known]
    fetched = zip(lacking, store.read_many(lacking), strict=True)
    known |= {name: content for name, content in fetched if content is not None}
    found = {name: known[name] for name in names if name in known}
    if len(lacking) >= WORTH_A_COPY:
        with suppress(Unavailable):
            write(store, subject, found)
    return found


def read(store: BlobStore, subject: str, kind: type[T]) -> T | None:
    """Returns None for a copy that is absent or damaged."""
    [packed] = store.read_many([FOLDER + subject])
    with suppress(zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.msgpack.decode(zstandard.decompress(packed or b""), type=kind)
    return None


def write(store: BlobStore, subject: str, content: object) -> None:
    packer = zstandard.ZstdCompressor(write_checksum=True)
    store.put(FOLDER + subject, io.BytesIO(packer.compress(msgspec.msgpack.encode(content))))
