"""Keeps web pages away from a server that has no authentication.

A page on another site can make the user's browser send requests to a loopback address. Two
headers that the page cannot forge give it away: `Origin` names its site, and, if it has pointed
its own DNS name at this address to pass as the same origin, `Host` holds that name.
"""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from compile_cache_service.api.problems import answer
from compile_cache_service.errors import Forbidden


class BrowserGuard:
    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str], loopback_only: bool) -> None:
        self._app = app
        self._allowed_hosts = {"localhost", *map(_host_name, allowed_hosts)} - {""}
        # On a network, jobs reach the server by names that it cannot know.
        self._checks_every_host = loopback_only or bool(allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            request = Request(scope)
            if objection := self._objection(request):
                app = await answer(request, Forbidden(objection))
        await app(scope, receive, send)

    def _objection(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return "requests from other sites' web pages are refused"
        if (self._checks_every_host or origin is not None) and not self._is_trusted(host):
            return f"this server does not answer to the name {host!r}; see --allowed-host"
        return None

    def _is_trusted(self, host: str) -> bool:
        name = _host_name(host)
        if name in self._allowed_hosts:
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
