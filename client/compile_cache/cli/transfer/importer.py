"""Publishes an archive's variants as a job would, uploading only the blobs that are lacking."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

import msgspec

from compile_cache.cli.connection import Connection
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.transfer.summary import Skipped, note
from compile_cache.protocol.archive import Item
from compile_cache.protocol.entries import CONTENT_TYPE, Offer, Publish, Published
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES, MIB
from compile_cache.stores.archive import Reader

_UPLOAD_THREADS = 8
# Small enough for the progress bar to move, and for blobs to be named soon after their upload.
_BATCH = 200
_BATCH_BLOB_BYTES = 64 * MIB


class _Located(NamedTuple):
    offer: Offer
    blob_offset: int


class Importer:
    def __init__(
        self, connection: Connection, file: IO[bytes], namespace: str | None, restore_purged: bool
    ) -> None:
        self._connection = connection
        self._file = file
        self._namespace = namespace
        self._restore_purged = restore_purged
        self.imported = 0
        self.uploaded_bytes = 0
        # By the server's verdict.
        self.skipped: dict[str, Skipped] = {}

    def check_right(self, namespace: str) -> None:
        self._offer(namespace, [])

    def run(self, advance: Callable[[int], None]) -> None:
        pool = ThreadPoolExecutor(_UPLOAD_THREADS)
        try:
            for batches in self._batches():
                for namespace, batch in batches.items():
                    self._import(pool, namespace, batch)
                    advance(sum(each.offer.manifest.blob.size for each in batch))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batches(self) -> Iterator[dict[str, list[_Located]]]:
        self._file.seek(0)
        reader = Reader(self._file.read)
        batches: dict[str, list[_Located]] = {}
        count = message_bytes = blob_bytes = 0
        for item in reader.records():
            if not isinstance(item, Item):
                continue
            # With its true age, the server refuses what was purged after it was stored.
            age = 0.0 if self._restore_purged else max(0.0, time.time() - item.stored_at)
            offer = Offer(item.manifest, age)
            length = len(msgspec.msgpack.encode(offer))
            is_full = count == _BATCH or blob_bytes >= _BATCH_BLOB_BYTES
            if is_full or message_bytes + length > MAX_MESSAGE_BYTES // 2:
                yield batches
                batches = {}
                count = message_bytes = blob_bytes = 0
            located = _Located(offer, reader.position - item.manifest.blob.size)
            batches.setdefault(self._namespace or item.namespace, []).append(located)
            count += 1
            message_bytes += length
            blob_bytes += item.manifest.blob.size
        yield batches

    def _import(self, pool: ThreadPoolExecutor, namespace: str, batch: list[_Located]) -> None:
        if not (lacking := self._offer(namespace, batch)):
            return
        distinct = {each.offer.manifest.blob: each for each in lacking}
        list(pool.map(lambda each: self._upload(namespace, each), distinct.values()))
        self.uploaded_bytes += sum(blob.size for blob in distinct)
        if self._offer(namespace, lacking):
            message = "the server lost a blob that it had just accepted"
            raise Failure(message, ExitCode.UNAVAILABLE)

    def _offer(self, namespace: str, batch: list[_Located]) -> list[_Located]:
        """Returns those whose blobs the server lacks. A manifest over its limit is left out."""
        try:
            return self._publish(namespace, batch)
        except Failure as error:
            if error.status != 413:
                raise
        if len(batch) > 1:
            return [lacking for each in batch for lacking in self._offer(namespace, [each])]
        note(self.skipped, "too_large", namespace, batch[0].offer.manifest.ref)
        return []

    def _publish(self, namespace: str, batch: list[_Located]) -> list[_Located]:
        response = self._connection.request(
            "POST",
            f"/v1/namespaces/{namespace}/publish",
            msgspec.msgpack.encode(Publish([each.offer for each in batch])),
            {"Content-Type": CONTENT_TYPE},
        )
        verdicts = msgspec.msgpack.decode(response.data, type=Published).verdicts
        lacking = []
        for each, verdict in zip(batch, verdicts, strict=True):
            if verdict == "needs_blob":
                lacking.append(each)
            elif verdict == "stored":
                self.imported += 1
            else:
                note(self.skipped, verdict, namespace, each.offer.manifest.ref)
        return lacking

    def _upload(self, namespace: str, located: _Located) -> None:
        blob = located.offer.manifest.blob
        self._connection.request(
            "PUT",
            f"/v1/namespaces/{namespace}/blobs/{blob.digest}",
            _Slice(self._file.fileno(), located.blob_offset, blob.size),
            {"Content-Length": str(blob.size), "Content-Type": "application/octet-stream"},
        )


class _Slice:
    """Part of a file, as a body that threads can send side by side, and more than once."""

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self._descriptor = descriptor
        self._start = offset
        self._end = offset + size

    def __iter__(self) -> Iterator[bytes]:
        for offset in range(self._start, self._end, MIB):
            yield os.pread(self._descriptor, min(MIB, self._end - offset), offset)
