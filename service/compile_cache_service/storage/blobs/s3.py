"""A blob store in an S3 bucket."""

import base64
import hashlib
import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from datetime import datetime
from typing import IO, Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.utils import parse_timestamp

from compile_cache.store_format import layout
from compile_cache_service.batching import batched, in_parallel
from compile_cache_service.errors import Invalid, Unavailable
from compile_cache_service.settings import Bucket
from compile_cache_service.storage.blob_store import CHUNK_BYTES, Dated, Download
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
                # Boto3 alone among the SDKs does not read this variable.
                region = os.environ.get("AWS_REGION", "").strip() or None
                core = botocore.session.get_session()
                # Its own parser of times takes most of a listing's time.
                core.get_component("response_parser_factory").set_parser_defaults(
                    timestamp_parser=_parse_time
                )
                session = boto3.session.Session(region_name=region, botocore_session=core)
                self._s3 = session.client("s3", endpoint_url=bucket.endpoint_url, config=_CONFIG)
                if self._s3.meta.endpoint_url.endswith(".amazonaws.com"):
                    # Otherwise a presigned URL names the global host, which many regions refuse.
                    regional = _CONFIG.merge(Config(s3={"addressing_style": "virtual"}))
                    self._s3 = session.client(
                        "s3", endpoint_url=bucket.endpoint_url, config=regional
                    )
        except ValueError:
            raise Invalid("the S3 endpoint must look like https://host:port") from None
        self._readers = ThreadPoolExecutor(READ_THREADS, "s3-read")
        self._s3.meta.events.register("before-sign.s3.DeleteObjects", _use_md5)
        self._s3.meta.events.register("needs-retry.s3", _retry_if_too_fast)
        self._deletes_in_bulk = True
        self._keeps_versions = False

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
        return in_parallel(self._readers, self._read, names)

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return [None] * len(names)

    def delete(self, names: Sequence[str]) -> None:
        for batch in batched(names, DELETE_BATCH):
            with _s3_errors():
                hidden = self._delete([{"Key": self._prefix + name} for name in batch])
                # In a versioned bucket, that only hid them. What holds code must really go.
                code = [key for key in hidden if key.startswith(self._prefix + layout.BLOBS)]
                in_parallel(self._readers, self._delete_versions, code)

    def _delete(self, objects: list[dict[str, str]]) -> list[str]:
        """Returns the keys that were only hidden behind a delete marker."""
        try:
            if self._deletes_in_bulk:
                return self._delete_in_bulk(objects)
        except ClientError as error:
            if error.response["ResponseMetadata"].get("HTTPStatusCode") not in (400, 405, 501):
                raise
        answers = in_parallel(self._readers, self._delete_one, objects)
        self._deletes_in_bulk = False
        return [
            it["Key"]
            for it, answer in zip(objects, answers, strict=True)
            if answer.get("DeleteMarker")
        ]

    def _delete_in_bulk(self, objects: list[dict[str, str]]) -> list[str]:
        answer = self._s3.delete_objects(Bucket=self._bucket, Delete={"Objects": objects})
        # The call succeeds even if every key fails.
        if failed := [e for e in answer.get("Errors", []) if e.get("Code") != "NoSuchKey"]:
            raise Unavailable(
                f"S3 failed to delete {len(failed)} of {len(objects)} objects: "
                f"{failed[0].get('Code')} for {failed[0].get('Key')}"
            )
        return [it["Key"] for it in answer.get("Deleted", []) if it.get("DeleteMarker")]

    def _delete_one(self, which: dict[str, str]) -> Any:
        # Google Cloud Storage calls it an error if the object is absent.
        with suppress(self._s3.exceptions.NoSuchKey):
            return self._s3.delete_object(Bucket=self._bucket, **which)
        return {}

    def _delete_versions(self, key: str) -> None:
        try:
            listed = self._s3.list_object_versions(Bucket=self._bucket, Prefix=key)
            for version in listed.get("Versions", []):
                if version["Key"] == key and not version["IsLatest"]:
                    self._delete_one({"Key": key, "VersionId": version["VersionId"]})
        except ClientError as error:
            if error.response["ResponseMetadata"].get("HTTPStatusCode") not in (403, 501):
                raise
            self._keeps_versions = True

    def advice(self) -> list[str]:
        return [
            "the bucket keeps old versions of purged blobs; allow s3:ListBucketVersions and "
            "s3:DeleteObjectVersion, or expire noncurrent versions with a lifecycle rule"
        ] * self._keeps_versions

    def names(self, folder: str) -> Iterator[str]:
        return (each.name for each in self.dated(folder))

    def dated(self, folder: str, after: str = "") -> Iterator[Dated]:
        pages = self._s3.get_paginator("list_objects_v2")
        start = {"StartAfter": self._prefix + after} if after else {}
        with _s3_errors():
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + folder, **start):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):  # Consoles make these to stand for folders.
                        name = item["Key"].removeprefix(self._prefix)
                        yield Dated(name, item["LastModified"].timestamp())

    def presign(self, name: str, seconds: int) -> str:
        where = {"Bucket": self._bucket, "Key": self._prefix + name}
        with _s3_errors():
            return str(self._s3.generate_presigned_url("get_object", where, seconds))

    def _read(self, name: str) -> bytes | None:
        # Botocore retries a request, but not an answer that is cut short.
        for retries_left in (2, 1, 0):
            if (found := self.open(name)) is None:
                break
            try:
                return b"".join(found.chunks)
            except Unavailable:
                if not retries_left:
                    raise
        return None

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


def _use_md5(request: Any, **_: Any) -> None:
    """Every S3 server takes this checksum for a bulk delete, and some take no other."""
    for name in [name for name in request.headers if "-checksum-" in name.lower()]:
        del request.headers[name]
    del request.headers["Content-MD5"]
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _retry_if_too_fast(response: Any, attempts: int, **_: Any) -> float | None:
    """R2 and Google Cloud Storage take one write a second to a name, and answer 429 to more."""
    return 1.1 if response and response[0].status_code == 429 and attempts < 3 else None


def _parse_time(text: Any) -> Any:
    with suppress(ValueError, AttributeError):
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    return parse_timestamp(text)
