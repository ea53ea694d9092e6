"""The connection to Redis, and what the structures kept there share."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import redis

from compile_cache_service.errors import Invalid
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.index import Tally

# Sorts after every byte of our sorted sets' members, which are ASCII.
AFTER_ALL = "~"


class RedisClient:
    def __init__(self, url: str, cache_name: str) -> None:
        """Caches with different names can share one Redis."""
        self._prefix = f"compile-cache:v1:{{{short_hash(cache_name)}}}:"
        try:
            # A pool's connections do not retry, so no counter is ever raised twice.
            self._pool = redis.BlockingConnectionPool.from_url(
                url,
                max_connections=64,
                timeout=5,
                socket_connect_timeout=2,
                socket_timeout=5,
                socket_keepalive=True,
                protocol=2,
                **({"ssl_check_hostname": True} if url.lower().startswith("rediss:") else {}),
            )
            self._redis = redis.Redis(connection_pool=self._pool)
            with self.session() as db:
                db.ping()
        except (ValueError, TypeError):
            # Their messages may quote a password.
            raise Invalid(
                "the Redis URL must look like redis://[user:password@]host:port/db, or rediss:// "
                "for TLS, with a percent-encoded password and only redis-py's options after '?'"
            ) from None

    def close(self) -> None:
        self._pool.disconnect()

    def key(self, name: str) -> str:
        return self._prefix + name

    @contextmanager
    def session(self) -> Iterator[Any]:
        """Untyped, because redis-py's annotations mix its blocking and asyncio results."""
        with unavailable_on("Redis", redis.RedisError):
            yield self._redis

    def script(self, source: str) -> Any:
        """To be called within a session."""
        return self._redis.register_script(source)

    def tallies(self, key: str) -> dict[Tally, float]:
        with self.session() as db:
            fields = db.hgetall(key)
        return {Tally(*name.decode().split("/")): float(value) for name, value in fields.items()}


def add_tallies(pipeline: Any, key: str, amounts: Mapping[Tally, float]) -> None:
    for tally, amount in amounts.items():
        if amount:
            pipeline.hincrbyfloat(key, "/".join(tally), amount)


def short_hash(text: str) -> str:
    """Stands for users' text in a key or member, where separators have meaning."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]
