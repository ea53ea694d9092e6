"""Implements the back end for a file from `cachectl export`, which is read in place."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from msgspec import structs

from compile_cache.backends.base import Backend, Count, Progress
from compile_cache.errors import ServerDenial, ServerError
from compile_cache.protocol.archive import Item
from compile_cache.protocol.entries import Blob, Entry, Found, Lookup, Offer, Ref, Verdict
from compile_cache.protocol.usage import Recall, Usage
from compile_cache.stores.archive import BadArchive, Reader

# Checking a file earns the job's patience at this share of a download's rate.
_SHARE_OF_A_DOWNLOAD = 50


class ArchiveBackend(Backend):
    refuses_writes = True

    def __init__(self, path: Path, namespace: str, count: Count) -> None:
        super().__init__()
        self._path, self._namespace, self._count = path, namespace, count
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._damage: str | None = None
        self._waiting: list[Progress] = []
        self._entries: dict[Ref, Entry] = {}
        self._offsets: dict[Blob, int] = {}

    def _open(self, progress: Progress) -> IO[bytes]:
        """Checks the whole file once, so that a damaged one loads nothing."""
        self._waiting = [progress]
        with self._lock:
            if self._file is None and self._damage is None:
                try:
                    self._file = self._index(self._path.open("rb"))
                except BadArchive as error:
                    self._damage = f"{self._path} {error}"
                except OSError as error:
                    raise ServerError(str(error)) from None
            if self._file is None:
                raise ServerError(self._damage)
            return self._file

    def _index(self, file: IO[bytes]) -> IO[bytes]:
        def read(size: int) -> bytes:
            for progress in self._waiting:
                progress(size // _SHARE_OF_A_DOWNLOAD)
            return file.read(size)

        reader, offsets = Reader(read), {}
        namespaces: dict[str, dict[Ref, Entry]] = {}
        for item in reader.records():
            if isinstance(item, Item):
                manifest = structs.replace(item.manifest, parts={})
                entries = namespaces.setdefault(item.namespace, {})
                entries.setdefault(manifest.ref, Entry(manifest.ref)).variants.insert(0, manifest)
                offsets[manifest.blob] = reader.position - manifest.blob.size
        if len(namespaces) > 1 and self._namespace not in namespaces:
            raise BadArchive(f"has several namespaces, and {self._namespace} is not among them")
        # Whoever names a file with one namespace means that one.
        self._entries = namespaces.get(self._namespace) or next(iter(namespaces.values()), {})
        self._offsets = offsets
        return file

    def lookup(
        self,
        request: Lookup,
        progress: Progress,
        on_found: Callable[[Found], None],
        on_blob: Callable[[Blob, bytes], None],
    ) -> None:
        self._open(progress)
        on_found(Found([self._entries.get(ref) or Entry(ref) for ref in request.refs]))

    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        file = self._open(progress)
        if (offset := self._offsets.get(blob)) is None:
            return None
        progress(blob.size)
        self._count("bytes_downloaded", blob.size)
        try:
            return os.pread(file.fileno(), blob.size, offset)
        except OSError as error:
            raise ServerError(str(error)) from None

    def recall(self, request: Recall) -> list[Usage]:
        self._open(lambda size: None)  # while the job imports torch
        return []

    def upload(self, blob: Blob, data: bytes) -> None:
        raise ServerDenial("an archive is read-only")

    def publish(self, offers: list[Offer]) -> list[Verdict]:
        raise ServerDenial("an archive is read-only")
