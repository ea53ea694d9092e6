"""The flags of `cachectl serve`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from compile_cache import locations
from compile_cache.cli.options import Decorator, together
from compile_cache.paths import expanded
from compile_cache.protocol.admin import DEFAULT_HOST, DEFAULT_PORT
from compile_cache.protocol.limits import DEFAULT_REQUESTS_PER_SECOND
from compile_cache.protocol.names import parse_namespace
from compile_cache.quantities import (
    parse_age,
    parse_seconds,
    parse_size,
    parse_size_limit,
    positive,
)

T = TypeVar("T")


def _setting(flag: str, **details: Any) -> Decorator:
    """A flag that is also a variable: --data-dir is COMPILE_CACHE_DATA_DIR."""
    variable = "COMPILE_CACHE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


def _value(flag: str, metavar: str, help: str, parse: Any = None, **details: Any) -> Decorator:
    # Values read from secret files often end with a newline.
    parse = parse or (lambda value: value.strip())
    return _setting(flag, metavar=metavar, help=help, type=parse, **details)


def _path(value: str) -> str:
    return expanded(value.strip())


def _per_namespace(flag: str, parse: Callable[[str], T], **details: Any) -> Decorator:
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


serve_flags = together(
    _value("--host", "HOST", "Listen on this address.", default=DEFAULT_HOST),
    _value(
        "--port",
        "PORT",
        "Listen on this port. 0 picks a free one.",
        click.IntRange(0, 65535),
        default=DEFAULT_PORT,
    ),
    _value(
        "--data-dir",
        "FOLDER",
        "Keep the data in this folder when Redis and S3 are not used. The default is "
        "~/.local/share/compile-cache-server.",
    ),
    _value(
        "--store",
        "URL",
        "Keep the entries in this folder or bucket, which jobs may also use directly. Only the "
        "index is then in the data folder.",
        locations.parse,
    ),
    _value(
        "--redis-url", "URL", "Keep the index in this Redis. Use redis://, or rediss:// for TLS."
    ),
    _value("--s3-bucket", "BUCKET", "Keep the entries in this bucket, which must exist."),
    _value("--s3-prefix", "PREFIX", "Use only this folder of the bucket."),
    _value("--s3-endpoint-url", "URL", "Use this S3 service instead of Amazon's."),
    _setting(
        "--s3-sse",
        type=click.Choice(["AES256", "aws:kms", "aws:kms:dsse"], case_sensitive=False),
        help="Ask S3 for this kind of server-side encryption.",
    ),
    _value(
        "--s3-sse-kms-key-id", "ID", "Encrypt with this KMS key. This implies --s3-sse aws:kms."
    ),
    _value(
        "--hot-tier-size",
        "SIZE",
        "Cache small blobs in this much of Redis's memory.",
        parse_size,
        default="256MiB",
    ),
    _value(
        "--disk-tier-size",
        "SIZE",
        "Cache blobs from S3 in this much of TMPDIR.",
        parse_size,
        default="2GiB",
    ),
    _value(
        "--presign-above",
        "SIZE",
        "Send clients to S3 itself for blobs larger than this.",
        parse_size,
    ),
    _value(
        "--max-events",
        "COUNT",
        "Keep this many recent events for `cachectl explain`.",
        click.IntRange(1, 10**9),
        default=200_000,
    ),
    _value("--event-ttl", "AGE", "Keep events for this long.", positive(parse_age), default="7d"),
    _value("--max-size", "SIZE", "Evict entries to stay below this size.", parse_size_limit),
    _value("--ttl", "AGE", "Evict entries that go unused for this long.", positive(parse_age)),
    _per_namespace(
        "--namespace-max-size",
        parse_size_limit,
        metavar="NAMESPACE=SIZE",
        help="Limit the size of one namespace. You can repeat this flag.",
    ),
    _per_namespace(
        "--namespace-ttl",
        positive(parse_age),
        metavar="NAMESPACE=AGE",
        help="Override --ttl in one namespace. You can repeat this flag.",
    ),
    _setting(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        help="Write the log as text, or as one JSON object on each line.",
    ),
    _value(
        "--workers",
        "COUNT",
        "Run this many processes. More than one needs Redis and S3.",
        click.IntRange(1, 256),
        default=1,
    ),
    _value(
        "--drain-delay",
        "AGE",
        "After SIGTERM, keep serving for this long while /readyz fails.",
        parse_seconds,
        default="0s",
    ),
    _value(
        "--rate-limit",
        "COUNT",
        "Allow each token this many requests a second in each worker. 0 means no limit.",
        click.IntRange(0, 10**9),
        default=DEFAULT_REQUESTS_PER_SECOND,
    ),
    _value(
        "--admin-token-file", "FILE", "Require tokens. The secret in this file has every right."
    ),
    _value(
        "--admin-token",
        "SECRET",
        "Give that secret directly. Prefer the variable, which `ps` does not show.",
    ),
    _setting("--public-metrics", is_flag=True, help="Serve /metrics without a token."),
    _value("--tls-cert", "FILE", "Serve HTTPS with this PEM certificate chain.", _path),
    _value(
        "--tls-key",
        "FILE",
        "Read the private key from this file, if it is not in the certificate's.",
        _path,
    ),
    _setting(
        "--allowed-host",
        multiple=True,
        metavar="NAME",
        help="Accept this host name, such as a proxy's. You can repeat this flag.",
    ),
    _setting(
        "--allow-unauthenticated",
        is_flag=True,
        help="Listen beyond loopback without tokens. Whoever connects can run code in every job.",
    ),
)
