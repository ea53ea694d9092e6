"""A blob store that keeps what it has just read from another on disk, for the herd behind it.

The first reader of a blob starts a copy, and every reader, in any process of this machine, follows
the file as it grows. The file is the blob's size as eight bytes, then the blob. Its writer holds a
lock on it, so a short file that nobody locks has been given up. A reader then goes on from the
cold store: a full disk costs reads of S3, and never an answer.
"""

import hashlib
import logging
import os
import struct
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import IO

from compile_cache_service.batching import in_parallel
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.blob_store import (
    CHUNK_BYTES,
    SMALL_BLOB_BYTES,
    BlobStore,
    Download,
)
from compile_cache_service.storage.blobs.spool import Spool, is_being_written

READ_THREADS = 32
POLL_SECONDS = 0.005
_HEADER = struct.Struct(">Q")

log = logging.getLogger(__name__)


class DiskTier:
    """Caches another store's blobs on disk. It keeps only bytes that match their digest."""

    def __init__(self, cold: BlobStore, spool: Spool) -> None:
        self._cold = cold
        self._spool = spool
        self._readers = ThreadPoolExecutor(READ_THREADS, "disk-tier")

    def close(self) -> None:
        self._readers.shutdown()

    def put(self, name: str, content: IO[bytes]) -> None:
        self._cold.put(name, content)
        self._spool.remove(name)

    def size(self, name: str) -> int | None:
        return self._cold.size(name)

    def open(self, name: str) -> Download | None:
        try:
            reader, writer = self._spool.join(name)
        except OSError as error:
            log.warning("the disk tier failed: %s", error)
            return self._cold.open(name)
        with ExitStack() as cleanup:
            cleanup.callback(reader.close)
            if writer:
                cleanup.callback(self._give_up, name, writer)
                found = self._cold.open(name)
                if found is None or not self._spool.reserve(name, _HEADER.size + found.size):
                    return found
                cleanup.pop_all()
                self._start_copy(name, found, writer)
                return Download(found.size, self._follow(name, reader, found.size))
            if _wait_for(reader, _HEADER.size):
                [size] = _HEADER.unpack(os.pread(reader.fileno(), _HEADER.size, 0))
                cleanup.pop_all()
                return Download(size, self._follow(name, reader, size))
        self._spool.remove(name)
        return self._cold.open(name)

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        return in_parallel(self._readers, self._read, names)

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return [None] * len(names)

    def delete(self, names: Sequence[str]) -> None:
        self._cold.delete(names)
        for name in names:
            self._spool.remove(name)

    def names(self, folder: str) -> Iterator[str]:
        return self._cold.names(folder)

    def _read(self, name: str) -> bytes | None:
        found = self.open(name)
        return b"".join(found.chunks) if found else None

    def _give_up(self, name: str, writer: IO[bytes]) -> None:
        self._spool.remove(name)
        writer.close()

    def _start_copy(self, name: str, found: Download, writer: IO[bytes]) -> None:
        if found.size <= SMALL_BLOB_BYTES:
            self._copy(name, found, writer)
        else:
            # The copy has its own thread, because the first reader may be slow or hang up.
            threading.Thread(target=self._copy, args=(name, found, writer), daemon=True).start()

    def _copy(self, name: str, found: Download, writer: IO[bytes]) -> None:
        digest = hashlib.sha256()
        held_back = _HEADER.pack(found.size)
        with writer, closing(found.chunks):
            try:
                for chunk in found.chunks:
                    _write_all(writer, held_back)
                    digest.update(chunk)
                    held_back = chunk
                if name.endswith(digest.hexdigest()):
                    _write_all(writer, held_back)
                    self._spool.settle(name)
                    return
                log.warning("the blob %s is damaged in the store", name)
            except (OSError, Unavailable) as error:
                log.warning("the disk tier gave up on %s: %s", name, error)
            self._spool.remove(name)

    def _follow(self, name: str, reader: IO[bytes], size: int) -> Generator[bytes, None, None]:
        done = 0
        with reader:
            while done < size and _wait_for(reader, _HEADER.size + done + 1):
                chunk = os.pread(reader.fileno(), CHUNK_BYTES, _HEADER.size + done)
                done += len(chunk)
                yield chunk
        if done < size:
            self._spool.remove(name)
            yield from self._resume(name, size, done)

    def _resume(self, name: str, size: int, skipped: int) -> Iterator[bytes]:
        found = self._cold.open(name)
        if found is None or found.size != size:
            raise Unavailable(f"the blob {name} changed while it was read")
        with closing(found.chunks):
            for chunk in found.chunks:
                if skipped < len(chunk):
                    yield chunk[skipped:]
                skipped = max(0, skipped - len(chunk))


def _write_all(writer: IO[bytes], data: bytes) -> None:
    """Writes all of the data. The file is unbuffered, so one write may be short."""
    rest = memoryview(data)
    while rest:
        rest = rest[writer.write(rest) :]


def _wait_for(reader: IO[bytes], length: int) -> bool:
    """Waits until the file is that long, or returns False once its writer has given up."""
    while os.fstat(reader.fileno()).st_size < length:
        if not is_being_written(reader):
            return os.fstat(reader.fileno()).st_size >= length
        time.sleep(POLL_SECONDS)
    return True
