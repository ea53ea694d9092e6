"""Reaches a running test server's storage behind its back."""

from contextlib import closing, contextmanager

import redis

from compile_cache.protocol.names import digest_of
from compile_cache.store_format import layout
from compile_cache.store_format.records import BlobId
from compile_cache_service.settings import Bucket
from compile_cache_service.storage.blobs.folder import FolderStore
from compile_cache_service.storage.blobs.s3 import S3Store
from compile_cache_service.storage.factory import spool_folder


def flag(server, name):
    args = server.extra_args
    return args[args.index(name) + 1] if name in args else None


def bucket_of(server):
    return Bucket(
        name=flag(server, "--s3-bucket"),
        prefix=flag(server, "--s3-prefix") + "/",
        endpoint_url=flag(server, "--s3-endpoint-url"),
    )


@contextmanager
def open_store(server):
    if not flag(server, "--s3-bucket"):
        yield FolderStore(server.data_dir / "objects", server.folder)
        return
    with closing(S3Store(bucket_of(server))) as store:
        yield store


def blob_name(client, content):
    return layout.blob_name(BlobId(client.namespace, digest_of(content)))


def stored_names(store, client):
    """The namespace's blobs and manifests."""
    folders = [f"{family}{client.namespace}/" for family in (layout.BLOBS, layout.MANIFESTS)]
    return [name for folder in folders for name in store.names(folder)]


def empty_hot_tier(server):
    """And the disk tier, so that the next read goes to the store."""
    if url := flag(server, "--redis-url"):
        with redis.Redis.from_url(url) as db:
            for key in db.keys("*:hot:*"):
                db.delete(key)
        for path in spool_folder(bucket_of(server)).iterdir():
            path.unlink(missing_ok=True)


def lose_index(server):
    if url := flag(server, "--redis-url"):
        with redis.Redis.from_url(url) as db:
            db.flushdb()
    else:
        server.stop()
        for file in server.data_dir.glob("index-*"):
            file.unlink()
        server.start()
