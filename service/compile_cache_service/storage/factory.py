"""Opens the storage that the settings ask for."""

import fcntl
import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from compile_cache.store_format import layout
from compile_cache_service.errors import Invalid
from compile_cache_service.settings import Bucket, Embedded, RedisAndS3
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import BlobStore
from compile_cache_service.storage.blobs.announcing import Announcing
from compile_cache_service.storage.blobs.direct import DirectStore
from compile_cache_service.storage.blobs.disk_tier import DiskTier
from compile_cache_service.storage.blobs.folder import FolderStore
from compile_cache_service.storage.blobs.spool import Spool
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.fallback import Fallback
from compile_cache_service.storage.recency import Recency
from compile_cache_service.storage.sqlite.events import SqliteEventLog
from compile_cache_service.storage.sqlite.index import SqliteIndex


class _FormatMarker(msgspec.Struct):
    format: int


@contextmanager
def open_backend(settings: Embedded | RedisAndS3, max_events: int) -> Iterator[Backend]:
    with ExitStack() as stack:
        if isinstance(settings, Embedded):
            yield _open_embedded(settings, max_events, stack)
        else:
            yield _open_redis_and_s3(settings, max_events, stack)


def _open_embedded(settings: Embedded, max_events: int, stack: ExitStack) -> Backend:
    folder, is_visit = settings.data_dir, settings.is_visit
    scratch = folder / "partial-uploads"
    with unavailable_on("the data folder", OSError):
        # Private, because whoever can write an entry can run code in its readers.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = stack.enter_context((folder / "lock").open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Invalid(f"another server is using {folder}; give another --data-dir") from None
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(exist_ok=True)
    objects = (
        DirectStore(settings.store, may_create=not is_visit)
        if settings.store
        else FolderStore(folder / layout.IN_A_FOLDER, scratch)
    )
    _check_format(objects, may_mark=not is_visit)
    store = Announcing(objects) if is_visit else objects
    index = stack.enter_context(closing(SqliteIndex(folder / "index-v1.sqlite", is_visit=is_visit)))
    return Backend(
        is_visit=is_visit,
        store_name="bucket" if "://" in (settings.store or "") else "folder",
        written_at=objects.written_at,
        store=store,
        blobs=store,
        index=index,
        recency=Recency(index),
        events=stack.enter_context(
            closing(SqliteEventLog(folder / "events-v1.sqlite", max_events))
        ),
        scratch=str(scratch),
    )


def _open_redis_and_s3(settings: RedisAndS3, max_events: int, stack: ExitStack) -> Backend:
    # boto3 and redis-py are a third of the start-up time, which an embedded server is spared.
    from compile_cache_service.storage.blobs.hot_tier import HotTier
    from compile_cache_service.storage.blobs.s3 import S3Store
    from compile_cache_service.storage.redis.client import RedisClient
    from compile_cache_service.storage.redis.events import RedisEventLog
    from compile_cache_service.storage.redis.index import RedisIndex
    from compile_cache_service.storage.redis.lru import RedisLru

    bucket = settings.bucket
    cache_name = f"{bucket.name}/{bucket.prefix}"
    store = stack.enter_context(closing(S3Store(bucket)))
    # A replica may start during an outage. A new cache's Redis is likelier to be mistyped.
    is_in_use = store.size(layout.FORMAT_MARKER) is not None
    redis = stack.enter_context(
        closing(RedisClient(settings.redis_url, cache_name, may_be_down=is_in_use))
    )
    _check_format(store)
    hot = RedisLru(redis, "hot", settings.hot_tier_bytes)
    index = RedisIndex(redis)
    blobs: BlobStore = store
    spool = None
    if settings.disk_tier_bytes:
        with unavailable_on("the disk tier (see TMPDIR and --disk-tier-size)", OSError):
            spool = stack.enter_context(
                closing(Spool(spool_folder(bucket), settings.disk_tier_bytes))
            )
        blobs = stack.enter_context(closing(DiskTier(store, spool)))

    def tidy() -> None:
        if spool:
            spool.tidy()
        if redis.watch.is_tight:
            hot.clear()

    return Backend(
        store=store,
        blobs=HotTier(blobs, hot) if settings.hot_tier_bytes else blobs,
        tidy=tidy,
        dated=store.dated,
        fallback=Fallback(store, blobs),
        memory_limit=lambda: redis.watch.limit,
        require_room=index.require_room,
        advice=lambda: redis.watch.advice() + store.advice(),
        index=index,
        recency=Recency(index),
        presign=store.presign,
        events=RedisEventLog(redis, max_events),
    )


def spool_folder(bucket: Bucket) -> Path:
    cache = hashlib.sha256(f"{bucket.endpoint_url}/{bucket.name}/{bucket.prefix}".encode())
    return Path(
        tempfile.gettempdir(), f"compile-cache-blobs-{os.getuid()}-{cache.hexdigest()[:16]}"
    )


def _check_format(store: BlobStore, *, may_mark: bool = True) -> None:
    [content] = store.read_many([layout.FORMAT_MARKER])
    if content is None:
        marker = msgspec.json.encode(_FormatMarker(layout.FORMAT))
        if may_mark:
            store.put(layout.FORMAT_MARKER, io.BytesIO(marker))
        return
    try:
        found = msgspec.json.decode(content, type=_FormatMarker).format
    except msgspec.DecodeError as error:
        raise Invalid(f"the store's {layout.FORMAT_MARKER} cannot be read: {error}") from None
    if found != layout.FORMAT:
        raise Invalid(
            f"the store has format {found} and this release reads format {layout.FORMAT}; "
            "upgrade torch-compile-cache"
        )
