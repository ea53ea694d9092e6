"""The connection to Redis, and what the structures kept there share."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import redis
from redis.sentinel import SentinelConnectionPool

from compile_cache_service.errors import IndexAway, Invalid
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.index import UsageKey
from compile_cache_service.storage.redis.pool import open_pool
from compile_cache_service.storage.redis.primary import PrimaryWatch

# Sorts after every byte of our sorted sets' members, which are ASCII.
AFTER_ALL = "~"


class RedisClient:
    """A pool of connections to the Redis primary, and the prefix of this cache's keys."""

    def __init__(self, url: str, cache_name: str, *, may_be_down: bool = False) -> None:
        """Caches with different names can share one Redis."""
        self._prefix = f"compile-cache:v1:{{{short_hash(cache_name)}}}:"
        self.watch = PrimaryWatch(self.key("epoch"), self.key("index:complete"))
        try:
            self._pool = open_pool(url, self.watch.on_connect)
            self._redis = redis.Redis(connection_pool=self._pool)
            with self.session() as db:
                db.ping()
        except IndexAway as error:
            is_down = isinstance(error.__cause__, redis.ConnectionError | redis.TimeoutError)
            if not (may_be_down and is_down) or isinstance(
                error.__cause__, redis.AuthenticationError
            ):
                raise
        except (ValueError, TypeError):
            # Their messages may quote a password.
            raise Invalid(
                "the Redis URL must look like redis://[user:password@]host:port/db, or rediss:// "
                "for TLS, or redis+sentinel://[user:password@]host:port,host:port/name/db, "
                "with a percent-encoded password and only redis-py's options after '?'"
            ) from None

    def close(self) -> None:
        self._pool.disconnect()

    def verify(self) -> None:
        """Checks a connection that is already open as a new one is checked."""
        with self.session():
            if isinstance(self._pool, SentinelConnectionPool):
                # Drops the connections to a primary that has been replaced and does not know it.
                self._pool.get_master_address()  # type: ignore[no-untyped-call]
            connection = self._pool.get_connection()
            try:
                self.watch.check(connection)
            except redis.ConnectionError:
                # The others lead to the same Redis, which may have become a replica.
                self._pool.disconnect(inuse_connections=False)
                connection.disconnect()
                raise
            finally:
                self._pool.release(connection)

    def share(self, wanted: int, fraction: float) -> int:
        """Returns `wanted` bytes, or that fraction of Redis's maxmemory if it is less."""
        return min(wanted, int(self.watch.limit * fraction) or wanted)

    def key(self, name: str) -> str:
        return self._prefix + name

    @contextmanager
    def session(self) -> Iterator[Any]:
        """Yields the client and translates its errors. redis-py's own types mix in asyncio's."""
        with unavailable_on("Redis", redis.RedisError, kind=IndexAway):
            yield self._redis

    def script(self, source: str) -> Any:
        """Registers a Lua script, which must then be called within a session."""
        return self._redis.register_script(source)

    def read_usage(self, key: str) -> dict[UsageKey, float]:
        with self.session() as db:
            fields = db.hgetall(key)
        return {UsageKey(*name.decode().split("/")): float(value) for name, value in fields.items()}


def add_usage(pipeline: Any, key: str, amounts: Mapping[UsageKey, float]) -> None:
    for counter, amount in amounts.items():
        if amount:
            pipeline.hincrbyfloat(key, "/".join(counter), amount)


def short_hash(text: str) -> str:
    """Returns a hash that stands for users' text in a key, where separators have a meaning."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]
