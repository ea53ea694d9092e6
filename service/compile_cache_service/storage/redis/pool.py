"""Turns a Redis URL into a pool of connections to the primary."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url
from redis.sentinel import Sentinel, SentinelConnectionPool

SENTINEL_PORT = 26379
# A pool's connections do not retry, so no counter is ever raised twice.
_OPTIONS = {
    "socket_connect_timeout": 2,
    "socket_timeout": 5,
    "socket_keepalive": True,
    "protocol": 2,
}


def open_pool(url: str, on_connect: Callable[[Any], None]) -> Any:
    """Opens a pool. A bad URL raises ValueError or TypeError, which may quote a password."""
    scheme, _, rest = url.partition("://")
    plain_scheme, plus, extension = scheme.lower().partition("+")
    options: dict[str, Any] = dict(_OPTIONS)
    if plain_scheme == "rediss":
        options["ssl_check_hostname"] = True
    if not plus:
        return redis.BlockingConnectionPool.from_url(
            url, max_connections=64, timeout=5, redis_connect_func=on_connect, **options
        )
    if extension != "sentinel":
        raise ValueError(scheme)
    return _sentinel_pool(plain_scheme, rest, options, on_connect)


def _sentinel_pool(
    scheme: str, rest: str, options: dict[str, Any], on_connect: Callable[[Any], None]
) -> Any:
    """`rest` is `[user:password@]host[:port][,host[:port]...]/name[/db][?options]`."""
    authority, _, path = rest.partition("/")
    login, at, hosts = authority.rpartition("@")
    path, _, query = path.partition("?")
    name, _, database = path.strip("/").partition("/")
    addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    if not name or not all(address.hostname for address in addresses):
        raise ValueError("no primary's name, or no sentinel")
    options |= parse_url(f"{scheme}://{login}{at}primary/{database}?{query}")  # type: ignore[no-untyped-call]
    del options["host"]
    options.pop("connection_class", None)
    options.pop("port", None)
    tls = {"ssl": True} if scheme == "rediss" else {}
    of_sentinels = {k: v for k, v in options.items() if k.startswith(("socket_", "ssl_", "proto"))}
    for field in ("username", "password"):
        of_sentinels[field] = options.pop(f"sentinel_{field}", None)
    sentinel = Sentinel(
        [(str(address.hostname), address.port or SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=of_sentinels | tls,
    )
    # This pool cannot wait for a connection, so it has room for every thread of the server.
    return SentinelConnectionPool(  # type: ignore[no-untyped-call]
        unquote(name),
        sentinel,
        max_connections=1024,
        redis_connect_func=on_connect,
        **options,
        **tls,
    )
