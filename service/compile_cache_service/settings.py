"""How a server is configured. `cachectl serve` fills this in from flags and variables."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Bucket:
    name: str
    prefix: str = ""
    endpoint_url: str | None = None
    sse: str | None = None
    sse_kms_key_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Embedded:
    data_dir: Path


@dataclass(frozen=True, kw_only=True)
class RedisAndS3:
    redis_url: str = field(repr=False)  # May hold a password.
    bucket: Bucket
    hot_tier_bytes: int


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str
    port: int
    storage: Embedded | RedisAndS3
    max_events: int
    allowed_hosts: tuple[str, ...] = ()
    allow_unauthenticated: bool = False
