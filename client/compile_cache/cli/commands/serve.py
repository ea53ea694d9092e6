"""`cachectl serve`"""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from compile_cache.cli.credentials import read_secret
from compile_cache.cli.failure import Failure
from compile_cache.cli.serve_flags import serve_flags

if TYPE_CHECKING:
    from compile_cache_service.settings import Settings

MIN_ADMIN_TOKEN_LENGTH = 16


@click.command()
@serve_flags
def serve(
    host: str,
    port: int,
    data_dir: str | None,
    redis_url: str | None,
    s3_bucket: str | None,
    s3_prefix: str | None,
    s3_endpoint_url: str | None,
    s3_sse: str | None,
    s3_sse_kms_key_id: str | None,
    hot_tier_size: int,
    disk_tier_size: int,
    presign_above: int | None,
    max_events: int,
    event_ttl: float,
    max_size: int | None,
    ttl: float | None,
    namespace_max_size: dict[str, int],
    namespace_ttl: dict[str, float],
    log_format: Literal["text", "json"],
    workers: int,
    drain_delay: float,
    rate_limit: int,
    admin_token_file: str | None,
    admin_token: str | None,
    public_metrics: bool,
    tls_cert: str | None,
    tls_key: str | None,
    allowed_host: tuple[str, ...],
    allow_unauthenticated: bool,
) -> None:
    """Run the cache's server, on a local folder or on Redis and S3."""
    wants_s3 = any([redis_url, s3_bucket, s3_prefix, s3_endpoint_url, s3_sse, s3_sse_kms_key_id])
    if wants_s3 and not (redis_url and s3_bucket):
        raise click.UsageError("running on Redis and S3 needs both --redis-url and --s3-bucket")
    if s3_sse_kms_key_id and s3_sse == "AES256":
        raise click.UsageError("--s3-sse-kms-key-id cannot be used with --s3-sse AES256")
    if workers > 1 and not wants_s3:
        raise click.UsageError(
            "only one process can use a data folder; --workers needs --redis-url and --s3-bucket"
        )
    if presign_above is not None and not wants_s3:
        raise click.UsageError("--presign-above needs --redis-url and --s3-bucket")
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    from compile_cache_service import settings

    storage: settings.Embedded | settings.RedisAndS3
    if redis_url and s3_bucket:
        name, prefix = _split_bucket(s3_bucket, s3_prefix or "")
        bucket = settings.Bucket(
            name=name,
            prefix=prefix,
            endpoint_url=s3_endpoint_url or None,
            sse=s3_sse or ("aws:kms" if s3_sse_kms_key_id else None),
            sse_kms_key_id=s3_sse_kms_key_id or None,
        )
        storage = settings.RedisAndS3(
            redis_url=redis_url,
            bucket=bucket,
            hot_tier_bytes=hot_tier_size,
            disk_tier_bytes=disk_tier_size,
        )
        place = f"Redis and s3://{name}/{prefix}"
    else:
        storage = settings.Embedded(data_dir=_data_folder(data_dir))
        place = str(storage.data_dir)
    chosen = settings.Settings(
        host=host.removeprefix("[").removesuffix("]"),
        port=port,
        storage=storage,
        max_events=max_events,
        event_ttl_seconds=event_ttl,
        retention=settings.Retention(max_size, ttl, namespace_max_size, namespace_ttl),
        log_format=log_format,
        allowed_hosts=tuple(name for names in allowed_host for name in names.split(",") if name),
        allow_unauthenticated=allow_unauthenticated,
        admin_token=_admin_token(admin_token, admin_token_file),
        public_metrics=public_metrics,
        rate_limit=rate_limit,
        tls_cert=tls_cert or None,
        tls_key=tls_key or None,
        workers=workers,
        drain_delay_seconds=drain_delay,
        presign_above_bytes=presign_above,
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


COMMANDS = [serve]
