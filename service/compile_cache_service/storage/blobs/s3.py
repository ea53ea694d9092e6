"""A blob store in an S3 bucket."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from compile_cache_service.batching import batched
from compile_cache_service.errors import Invalid, Unavailable
from compile_cache_service.settings import Bucket
from compile_cache_service.storage.blob_store import CHUNK_BYTES, Download
from compile_cache_service.storage.failures import unavailable_on

READ_THREADS = 32
# The most keys that S3 takes in one DeleteObjects.
DELETE_BATCH = 1000

_CONFIG = Config(
    # Presigned URLs would otherwise use version 2, which newer regions and KMS refuse.
    signature_version="s3v4",
    connect_timeout=3,
    read_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 3},
    # Enough for the request, publish and read threads together.
    max_pool_connections=128,
    # Some S3 servers refuse the checksums that boto3 adds; blobs carry digests of their own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


def _s3_errors() -> AbstractContextManager[None]:
    return unavailable_on("S3", BotoCoreError, ClientError)


class S3Store:
    """Keeps each object under the bucket's prefix. Its calls block."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket.name
        self._prefix = bucket.prefix
        encryption = {"ServerSideEncryption": bucket.sse, "SSEKMSKeyId": bucket.sse_kms_key_id}
        self._encryption = {name: value for name, value in encryption.items() if value}
        try:
            with _s3_errors():
                session = boto3.session.Session()
                self._s3 = session.client("s3", endpoint_url=bucket.endpoint_url, config=_CONFIG)
        except ValueError:
            raise Invalid("the S3 endpoint must look like https://host:port") from None
        self._readers = ThreadPoolExecutor(READ_THREADS, "s3-read")

    def close(self) -> None:
        self._readers.shutdown()
        self._s3.close()

    def put(self, name: str, content: IO[bytes]) -> None:
        # One PUT takes up to 5 GB, well above the largest blob, and streams from the file.
        with _s3_errors():
            self._s3.put_object(
                Bucket=self._bucket, Key=self._prefix + name, Body=content, **self._encryption
            )

    def size(self, name: str) -> int | None:
        answer = self._unless_absent(self._s3.head_object, name)
        return int(answer["ContentLength"]) if answer else None

    def open(self, name: str) -> Download | None:
        answer = self._unless_absent(self._s3.get_object, name)
        return Download(answer["ContentLength"], _chunks(answer["Body"])) if answer else None

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        return list(self._readers.map(self._read, names))

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return [None] * len(names)

    def delete(self, names: Sequence[str]) -> None:
        for batch in batched(names, DELETE_BATCH):
            objects = [{"Key": self._prefix + n} for n in batch]
            with _s3_errors():
                answer = self._s3.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": objects, "Quiet": True}
                )
            # The call succeeds even if every key fails.
            failed = [e for e in answer.get("Errors", []) if e.get("Code") != "NoSuchKey"]
            if failed:
                raise Unavailable(
                    f"S3 failed to delete {len(failed)} of {len(objects)} objects: "
                    f"{failed[0].get('Code')} for {failed[0].get('Key')}"
                )

    def names(self, folder: str) -> Iterator[str]:
        pages = self._s3.get_paginator("list_objects_v2")
        with _s3_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):  # Consoles make these to stand for folders.
                        yield item["Key"].removeprefix(self._prefix)

    def presign(self, name: str, seconds: int) -> str:
        where = {"Bucket": self._bucket, "Key": self._prefix + name}
        with _s3_errors():
            return str(self._s3.generate_presigned_url("get_object", where, seconds))

    def _read(self, name: str) -> bytes | None:
        found = self.open(name)
        return b"".join(found.chunks) if found else None

    def _unless_absent(self, call: Any, name: str) -> Any:
        with _s3_errors():
            try:
                return call(Bucket=self._bucket, Key=self._prefix + name)
            except ClientError as error:
                # A HEAD has no body, so its code is the bare status. A 403 is never taken for
                # absence: a mistake in a policy would then empty the index.
                if error.response["Error"].get("Code") in ("NoSuchKey", "404"):
                    return None
                raise


def _chunks(body: Any) -> Generator[bytes, None, None]:
    with _s3_errors(), closing(body):
        yield from body.iter_chunks(CHUNK_BYTES)
