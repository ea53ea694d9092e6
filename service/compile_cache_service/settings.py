"""How a server is configured. `cachectl serve` fills this in from flags and variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from compile_cache.protocol.limits import DEFAULT_REQUESTS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class Bucket:
    """An S3 bucket, and the prefix under which the cache keeps its objects."""

    name: str
    prefix: str = ""
    endpoint_url: str | None = None
    sse: str | None = None
    sse_kms_key_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Embedded:
    """Storage in SQLite and a folder, which one process owns."""

    data_dir: Path
    # A folder or a bucket for the entries, which are otherwise in `data_dir`.
    store: str | None = None
    is_visit: bool = False


@dataclass(frozen=True, kw_only=True)
class RedisAndS3:
    """Storage that any number of replicas can share."""

    redis_url: str = field(repr=False)  # May hold a password.
    bucket: Bucket
    hot_tier_bytes: int
    disk_tier_bytes: int = 2 << 30


@dataclass(frozen=True)
class Retention:
    """How much the cache keeps and for how long. None means that there is no limit."""

    max_bytes: int | None = None
    ttl_seconds: float | None = None
    namespace_max_bytes: Mapping[str, int] = field(default_factory=dict)
    namespace_ttl_seconds: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that configures one server."""

    host: str
    port: int
    storage: Embedded | RedisAndS3
    max_events: int
    event_ttl_seconds: float = 7 * 86400.0
    retention: Retention = Retention()
    log_format: Literal["text", "json"] = "text"
    allowed_hosts: tuple[str, ...] = ()
    allow_unauthenticated: bool = False
    admin_token: str = field(default="", repr=False)
    admin_name: str = "bootstrap"
    public_metrics: bool = False
    # Requests a second for each token, in each worker; 0 is no limit.
    rate_limit: int = DEFAULT_REQUESTS_PER_SECOND
    tls_cert: str | None = None
    tls_key: str | None = None
    workers: int = 1
    drain_delay_seconds: float = 0.0
    # Clients fetch larger blobs from S3 themselves.
    presign_above_bytes: int | None = None
