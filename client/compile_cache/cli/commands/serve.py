"""`cachectl serve`"""

import hashlib
import logging
import os
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from compile_cache import locations
from compile_cache.cli.credentials import read_secret
from compile_cache.cli.failure import Failure
from compile_cache.cli.serve_flags import serve_flags

if TYPE_CHECKING:
    from compile_cache_service.settings import Settings

MIN_ADMIN_TOKEN_LENGTH = 16


@click.command()
@serve_flags
def serve(**given: Any) -> None:
    """Run the cache's server, on a local folder or on Redis and S3."""
    if store := given["store"]:
        if given["s3_bucket"] or locations.is_server(store) or locations.SEPARATOR in store:
            raise click.UsageError("--store takes one folder or bucket, in place of --s3-bucket")
        if given["redis_url"] and store.startswith("s3://"):
            given["s3_bucket"] = store
    flags = SimpleNamespace(**given)
    wants_s3 = flags.redis_url or any(given[name] for name in given if name.startswith("s3_"))
    if wants_s3 and not (flags.redis_url and flags.s3_bucket):
        raise click.UsageError("running on Redis and S3 needs both --redis-url and --s3-bucket")
    if flags.s3_sse_kms_key_id and flags.s3_sse == "AES256":
        raise click.UsageError("--s3-sse-kms-key-id cannot be used with --s3-sse AES256")
    if flags.workers > 1 and not wants_s3:
        raise click.UsageError(
            "only one process can use a data folder; --workers needs --redis-url and --s3-bucket"
        )
    if flags.presign_above is not None and not wants_s3:
        raise click.UsageError("--presign-above needs --redis-url and --s3-bucket")
    if flags.tls_key and not flags.tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    from compile_cache_service import settings

    storage: settings.Embedded | settings.RedisAndS3
    if flags.redis_url and flags.s3_bucket:
        name, prefix = _split_bucket(flags.s3_bucket, flags.s3_prefix or "")
        bucket = settings.Bucket(
            name=name,
            prefix=prefix,
            endpoint_url=flags.s3_endpoint_url or None,
            sse=flags.s3_sse or ("aws:kms" if flags.s3_sse_kms_key_id else None),
            sse_kms_key_id=flags.s3_sse_kms_key_id or None,
        )
        storage = settings.RedisAndS3(
            redis_url=flags.redis_url,
            bucket=bucket,
            hot_tier_bytes=flags.hot_tier_size,
            disk_tier_bytes=flags.disk_tier_size,
        )
        place = f"Redis and s3://{name}/{prefix}"
    elif store:
        # An index is that of one store.
        name = hashlib.sha256(os.fsencode(store)).hexdigest()[:16]
        folder = _data_folder(flags.data_dir) / f"index-of-{name}"
        storage, place = settings.Embedded(data_dir=folder, store=store), store
    else:
        storage = settings.Embedded(data_dir=_data_folder(flags.data_dir))
        place = str(storage.data_dir)
    chosen = settings.Settings(
        host=flags.host.removeprefix("[").removesuffix("]"),
        port=flags.port,
        storage=storage,
        max_events=flags.max_events,
        event_ttl_seconds=flags.event_ttl,
        retention=settings.Retention(
            flags.max_size, flags.ttl, flags.namespace_max_size, flags.namespace_ttl
        ),
        log_format=flags.log_format,
        allowed_hosts=tuple(
            name for names in flags.allowed_host for name in names.split(",") if name
        ),
        allow_unauthenticated=flags.allow_unauthenticated,
        admin_token=_admin_token(flags.admin_token, flags.admin_token_file),
        public_metrics=flags.public_metrics,
        rate_limit=flags.rate_limit,
        tls_cert=flags.tls_cert or None,
        tls_key=flags.tls_key or None,
        workers=flags.workers,
        drain_delay_seconds=flags.drain_delay,
        presign_above_bytes=flags.presign_above,
    )
    _run(chosen, place)


def _admin_token(given: str | None, file: str | None) -> str:
    if not (given or file):
        # click reads an empty variable as unset, but it is what a missing secret expands to.
        for name in ("COMPILE_CACHE_ADMIN_TOKEN", "COMPILE_CACHE_ADMIN_TOKEN_FILE"):
            if not os.environ.get(name, "unset").strip():
                raise click.UsageError(f"{name} is empty; give it a value, or unset it")
    if given is None and file is None:
        return ""
    if given and file:
        raise click.UsageError("give either --admin-token or --admin-token-file")
    # An empty value is refused too: a mistake in a script must not leave the server open.
    if len(secret := read_secret(given, file, "the admin token")) < MIN_ADMIN_TOKEN_LENGTH:
        raise click.UsageError(
            f"the admin token needs at least {MIN_ADMIN_TOKEN_LENGTH} characters; make one with "
            "`openssl rand -hex 32`"
        )
    return secret


def _run(chosen: "Settings", place: str) -> None:
    from compile_cache_service.errors import ServiceError

    def announce(url: str) -> None:
        say = (
            logging.getLogger("compile_cache_service").info
            if chosen.log_format == "json"
            else click.echo
        )
        say(f"Listening on {url} with data in {place}")

    try:
        from compile_cache_service import server

        server.serve(chosen, announce)
    except ModuleNotFoundError as error:
        raise Failure(
            f"the server needs the module {error.name}; install it with: "
            "pip install 'torch-compile-cache[service]'"
        ) from None
    except ServiceError as error:
        raise Failure(str(error)) from None


def _split_bucket(bucket: str, prefix: str) -> tuple[str, str]:
    """Takes `s3://bucket/folder/` too. The prefix is empty or ends with one slash."""
    if bucket.lower().startswith("s3://"):
        bucket = bucket[len("s3://") :]
    name, _, folder = bucket.partition("/")
    if folder.strip("/") and prefix:
        raise click.UsageError("give the prefix once, in --s3-bucket or with --s3-prefix")
    return name, "".join(f"{segment}/" for segment in f"{folder}/{prefix}".split("/") if segment)


def _data_folder(given: str | None) -> Path:
    shared = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    try:
        return Path(given or f"{shared}/compile-cache-server").expanduser().absolute()
    except RuntimeError:
        raise Failure("cannot find the home folder; give a full path as --data-dir") from None
