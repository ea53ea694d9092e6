"""`cachectl serve`"""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from compile_cache.cli.credentials import read_secret
from compile_cache.cli.failure import Failure
from compile_cache.protocol.admin import DEFAULT_HOST, DEFAULT_PORT
from compile_cache.protocol.limits import DEFAULT_REQUESTS_PER_SECOND
from compile_cache.protocol.names import parse_namespace
from compile_cache.quantities import parse_age, parse_seconds, parse_size

if TYPE_CHECKING:
    from compile_cache_service.settings import Settings

Command = Callable[..., None]
T = TypeVar("T")

MIN_ADMIN_TOKEN_LENGTH = 16


def _setting(flag: str, **details: Any) -> Callable[[Command], Command]:
    """A flag that is also a variable: --data-dir is COMPILE_CACHE_DATA_DIR."""
    variable = "COMPILE_CACHE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


def _trimmed(value: str) -> str:
    # Values read from secret files often end with a newline.
    return value.strip()


def _path(value: str) -> str:
    return os.path.expanduser(value.strip())  # noqa: PTH111


def _per_namespace(
    flag: str, parse: Callable[[str], T], **details: Any
) -> Callable[[Command], Command]:
    """NAMESPACE=VALUE, repeated or separated by commas."""

    def to_mapping(
        _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
    ) -> dict[str, T]:
        values: dict[str, T] = {}
        # click splits a variable at white space, which a value such as '10 GB' may hold.
        for pair in re.split(r"[,\s]+(?=[^,\s=]+\s*=)", " ".join(given).strip(", ")):
            if not pair:
                continue
            name, equals, value = pair.partition("=")
            try:
                if not equals:
                    raise ValueError(f"{pair!r} is not of the form {details['metavar']}")
                if (namespace := parse_namespace(name)) in values:
                    raise ValueError(f"the namespace {namespace} is given twice")
                values[namespace] = parse(value)
            except ValueError as error:
                raise click.BadParameter(str(error)) from None
        return values

    return _setting(flag, multiple=True, callback=to_mapping, **details)


def _positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    # Some tools read 0 as "no limit" and others as "keep nothing".
    def checked(text: str) -> float:
        if (value := parse(text)) <= 0:
            raise ValueError(f"{text!r} must be more than zero; leave it out for no limit")
        return value

    return checked


@click.command()
@_setting("--host", type=_trimmed, default=DEFAULT_HOST, metavar="HOST", help="Listen here.")
@_setting(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    metavar="PORT",
    help="0 picks a free port.",
)
@_setting(
    "--data-dir",
    type=_trimmed,
    metavar="FOLDER",
    help="Where to keep data without Redis and S3; by default ~/.local/share/compile-cache-server.",
)
@_setting("--redis-url", type=_trimmed, metavar="URL", help="redis:// or, for TLS, rediss://.")
@_setting("--s3-bucket", type=_trimmed, metavar="BUCKET", help="An existing bucket.")
@_setting("--s3-prefix", type=_trimmed, metavar="PREFIX", help="A folder within the bucket.")
@_setting("--s3-endpoint-url", type=_trimmed, metavar="URL", help="For S3 other than Amazon's.")
@_setting(
    "--s3-sse",
    type=click.Choice(["AES256", "aws:kms", "aws:kms:dsse"], case_sensitive=False),
    help="Server-side encryption.",
)
@_setting("--s3-sse-kms-key-id", type=_trimmed, metavar="ID", help="Implies --s3-sse aws:kms.")
@_setting(
    "--hot-tier-size",
    type=parse_size,
    default="256MiB",
    metavar="SIZE",
    help="Redis memory for small blobs.",
)
@_setting(
    "--disk-tier-size",
    type=parse_size,
    default="2GiB",
    metavar="SIZE",
    help="Room in TMPDIR for large blobs from S3.",
)
@_setting(
    "--presign-above",
    type=parse_size,
    metavar="SIZE",
    help="Send clients to S3 itself for blobs larger than this.",
)
@_setting(
    "--max-events",
    type=click.IntRange(1, 10**9),
    default=200_000,
    metavar="COUNT",
    help="How many recent events to keep for `explain`.",
)
@_setting(
    "--event-ttl",
    type=_positive(parse_age),
    default="7d",
    metavar="AGE",
    help="How long to keep events.",
)
@_setting(
    "--max-size",
    type=_positive(parse_size),
    metavar="SIZE",
    help="Evict entries to stay below this.",
)
@_setting(
    "--ttl", type=_positive(parse_age), metavar="AGE", help="Evict entries unused for this long."
)
@_per_namespace(
    "--namespace-max-size",
    _positive(parse_size),
    metavar="NAMESPACE=SIZE",
    help="A size limit for one namespace. May be repeated.",
)
@_per_namespace(
    "--namespace-ttl",
    _positive(parse_age),
    metavar="NAMESPACE=AGE",
    help="Replaces --ttl in one namespace. May be repeated.",
)
@_setting(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="json writes one object a line.",
)
@_setting(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    metavar="COUNT",
    help="Processes. More than one needs Redis and S3.",
)
@_setting(
    "--drain-delay",
    type=parse_seconds,
    default="0s",
    metavar="AGE",
    help="After SIGTERM, how long to go on serving while /readyz fails.",
)
@_setting(
    "--rate-limit",
    type=click.IntRange(0, 10**9),
    default=DEFAULT_REQUESTS_PER_SECOND,
    metavar="COUNT",
    help="Requests a second for each token, in each worker. 0 is no limit.",
)
@_setting(
    "--admin-token-file",
    type=_trimmed,
    metavar="FILE",
    help="Ask for tokens. The secret in this file has every right.",
)
@_setting(
    "--admin-token",
    type=_trimmed,
    metavar="SECRET",
    help="The same, best given as the variable, which `ps` does not show.",
)
@_setting("--public-metrics", is_flag=True, help="Serve /metrics without a token.")
@_setting(
    "--tls-cert", type=_path, metavar="FILE", help="Serve HTTPS with this PEM certificate chain."
)
@_setting("--tls-key", type=_path, metavar="FILE", help="Its private key, unless in the same file.")
@_setting(
    "--allowed-host",
    multiple=True,
    metavar="NAME",
    help="A name by which clients reach the server, as through a proxy. May be repeated.",
)
@_setting(
    "--allow-unauthenticated",
    is_flag=True,
    help="Listen beyond loopback, although whoever connects can run code in every job.",
)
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
        raise click.UsageError("--s3-sse-kms-key-id cannot go with --s3-sse AES256")
    if workers > 1 and not wants_s3:
        raise click.UsageError(
            "one process owns a data folder; --workers needs --redis-url and --s3-bucket"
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
