"""Keeps other sites' web pages away, above all from a server that asks for no token.

A page on another site can make the user's browser send requests to a loopback address. Headers
that the page cannot forge give it away: `Origin` names its site, and, if it has pointed its own
DNS name at this address to pass as the same origin, `Host` holds that name. No browser adds a
bearer token by itself, so such a name gains nothing from a server that asks for one.
"""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from compile_cache_service.api.context import Context
from compile_cache_service.api.problems import error_response
from compile_cache_service.errors import Forbidden


class CrossOriginMiddleware:
    """Refuses a request whose `Origin` or `Host` shows that another site's page sent it."""

    def __init__(self, app: ASGIApp, context: Context, loopback_only: bool) -> None:
        self._app = app
        self._access = context.access
        self._allowed_hosts = set(map(_host_name, context.settings.allowed_hosts)) - {""}
        self._loopback_only = loopback_only
        # Parsing a host costs a tenth of a lookup.
        self._is_trusted = lru_cache(maxsize=64)(self._trusts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (refusal := self._refusal(dict(scope["headers"]))):
            app = await error_response(Request(scope), Forbidden(refusal))
        await app(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> str | None:
        # On a network, jobs reach the server by names that it cannot know.
        host = headers.get(b"host", b"").decode("latin-1")
        is_open = not self._access.asks_for_tokens
        names = [host] if self._allowed_hosts or (is_open and self._loopback_only) else []
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1")
            if not self._is_own(origin, host, headers.get(b"sec-fetch-site")):
                return "requests from other sites are refused; behind a proxy, see --allowed-host"
            if is_open:
                names = [host, origin]
        for name in names:
            if not self._is_trusted(name):
                return f"this server does not answer to the name {name!r}; see --allowed-host"
        return None

    def _is_own(self, origin: str, host: str, fetch_site: bytes | None) -> bool:
        # A proxy may have rewritten `Host`. Browsers send their own verdict over TLS only.
        if fetch_site is not None:
            return fetch_site == b"same-origin"
        return origin.partition("://")[2].lower() == host.lower() or (
            _host_name(origin) in self._allowed_hosts and _host_name(origin) != _host_name(host)
        )

    def _trusts(self, host: str) -> bool:
        name = _host_name(host)
        if name == "localhost" or name in self._allowed_hosts:
            return True
        try:
            # An address, unlike a name, cannot be pointed elsewhere.
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def _host_name(host: str) -> str:
    try:
        return (urlsplit("//" + host.strip().rpartition("://")[2]).hostname or "").rstrip(".")
    except ValueError:
        return ""
