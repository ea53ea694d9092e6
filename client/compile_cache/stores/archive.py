"""Reads and writes an archive in one pass and in little memory, checking every byte of it."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from compile_cache.protocol import archive
from compile_cache.protocol.archive import Aborted, End, Header, Item, Omitted
from compile_cache.protocol.entries import Manifest
from compile_cache.protocol.frames import FRAME_LENGTH, frame
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES, MIB

# A manifest fits a message, and an item adds a little to it.
_MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 4096


class BadArchive(Exception):
    """Its message continues a sentence that starts with the file's name."""


class Unfinished(BadArchive):
    """The server gave up while it wrote the archive."""


class Reader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._source = read
        self._checksum = hashlib.sha256()
        self.position = 0
        start = self._read_up_to(len(archive.MAGIC))
        if start != archive.MAGIC:
            if not start:
                raise BadArchive("is empty")
            if archive.MAGIC.startswith(start):
                raise self._truncated()
            raise BadArchive("is not a file that `cachectl export` wrote")
        first = self._frame()
        if (version := self._decode(first, archive.Versioned).format) != archive.FORMAT:
            raise BadArchive(
                f"has format {version}, and this release reads format {archive.FORMAT}; upgrade it"
            )
        self.header: Header = self._decode(first, Header)

    def records(self) -> Iterator[Item | Omitted]:
        """An item's blob ends at `position`. Nothing can be trusted until this has ended."""
        while not isinstance(record := self._decode(self._frame(), archive.Record), End):
            if isinstance(record, Aborted):
                raise Unfinished(f"is incomplete, because the server failed: {record.error}")
            if isinstance(record, Item):
                self._check_blob(record.manifest)
            yield record
        expected = self._checksum.digest()
        if self._read(len(expected)) != expected:
            raise BadArchive("is damaged: its checksum does not match")
        if self._source(1):
            raise BadArchive(f"is damaged: it goes on after its end, at byte {self.position:,}")

    def _check_blob(self, manifest: Manifest) -> None:
        digest = hashlib.sha256()
        for done in range(0, manifest.blob.size, MIB):
            digest.update(self._read(min(MIB, manifest.blob.size - done)))
        if f"sha256-{digest.hexdigest()}" != manifest.blob.digest:
            entry = f"{manifest.kind} {manifest.key[:12]}"
            raise BadArchive(f"is damaged: the blob of {entry} does not match its digest")

    def _frame(self) -> bytes:
        [length] = FRAME_LENGTH.unpack(self._read(FRAME_LENGTH.size))
        if length > _MAX_FRAME_BYTES:
            raise self._unreadable()
        return self._read(length)

    def _decode(self, data: bytes, kind: Any) -> Any:
        try:
            return msgspec.msgpack.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self._unreadable() from None

    def _read(self, size: int) -> bytes:
        if len(data := self._read_up_to(size)) < size:
            raise self._truncated()
        return data

    def _read_up_to(self, size: int) -> bytes:
        pieces = []
        while size and (piece := self._source(size)):
            pieces.append(piece)
            size -= len(piece)
        data = b"".join(pieces)
        self._checksum.update(data)
        self.position += len(data)
        return data

    def _truncated(self) -> BadArchive:
        return BadArchive(f"is truncated: it ends early, after {self.position:,} bytes")

    def _unreadable(self) -> BadArchive:
        return BadArchive(f"is damaged: the record before byte {self.position:,} cannot be read")


def pieces_of(header: Header, items: Iterable[tuple[Item, bytes]]) -> Iterator[bytes]:
    checksum = hashlib.sha256()
    records = (piece for item, blob in items for piece in (frame(item), blob))
    for piece in itertools.chain([archive.MAGIC, frame(header)], records, [frame(End())]):
        checksum.update(piece)
        yield piece
    yield checksum.digest()
