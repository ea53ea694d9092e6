"""Checks the token and the rate of every request, so that no route can forget to."""

import time
from functools import partial

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from compile_cache_service.access.caller import EVERY_RIGHT, Caller
from compile_cache_service.api import admission
from compile_cache_service.api.admission import Admission
from compile_cache_service.api.bodies import header
from compile_cache_service.api.context import CALLER, Context
from compile_cache_service.api.lanes import Lane, Lanes
from compile_cache_service.api.middleware.rate_limit import RateLimit
from compile_cache_service.api.problems import error_response
from compile_cache_service.errors import ServiceError, Unauthenticated

_PUBLIC_PATHS = {"/", "/favicon.ico", "/healthz", "/readyz"}
_PUBLIC_FOLDER = "/assets/"
_OF_JOBS = "/v1/namespaces/"
_NOBODY = Caller("", {})
# These POSTs change no entry, so they go on while the store is down, as GETs do.
_READING_POSTS = ("/lookup", "/events", "/revocations", "/recall", "/claim", "/renew")


class AuthMiddleware:
    """Identifies the caller and applies the rate limit, on every path that is not public."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app = app
        self._access = context.access
        self._public_metrics = context.settings.public_metrics
        self._lanes = Lanes()
        self._limit = RateLimit(context.settings.rate_limit)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        app, caller = self._app, _NOBODY
        if not _is_public(scope["path"]):
            try:
                caller = scope[CALLER] = await self._admit(scope)
            except ServiceError as error:
                app = await error_response(Request(scope), error)
        check = partial(self._access.require_active, caller)
        admission.current.set(
            admitted := Admission(self._lane(scope["path"], caller), receive, check)
        )
        try:
            return await app(scope, admitted.receive, send)
        finally:
            admitted.end()

    def _lane(self, path: str, caller: Caller) -> Lane:
        if path.startswith(_OF_JOBS):
            namespace = path.removeprefix(_OF_JOBS).partition("/")[0].strip().lower()
            if caller.may("read", namespace):
                return self._lanes.of_namespace(namespace)
        return self._lanes.of_operator(caller.name if caller.grants else "(public)")

    async def _admit(self, scope: Scope) -> Caller:
        path = scope["path"]
        address = client[0] if (client := scope.get("client")) else ""
        if self._public_metrics and path == "/metrics":
            caller = Caller("", EVERY_RIGHT, address)
        else:
            only_reads = path.endswith(_READING_POSTS) or scope["method"] == "GET"
            try:
                caller = await self._access.identify(_bearer(scope), address, only_reads=only_reads)
            except Unauthenticated:
                self._limit.admit(f"the address {address}", time.monotonic())
                raise
        who = f"the token {caller.name}" if caller.name else f"the address {address}"
        self._limit.admit(who, time.monotonic())
        return caller


def _is_public(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_FOLDER)


def _bearer(scope: Scope) -> str:
    scheme, _, secret = header(scope, b"authorization").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""
