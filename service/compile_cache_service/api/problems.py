"""The one place where failures become HTTP statuses."""

import logging

import msgspec
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.entries import CONTENT_TYPE, Problem
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache_service import errors

_STATUSES: dict[type[Exception], int] = {
    errors.Invalid: 400,
    ClientDisconnect: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Ambiguous: 409,
    errors.TooLarge: 413,
    errors.WrongContentType: 415,
    errors.Unavailable: 503,
}

log = logging.getLogger(__name__)


def install(app: FastAPI) -> None:
    for kind in (*_STATUSES, HTTPException, Exception):
        app.add_exception_handler(kind, answer)


async def answer(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    headers = None
    if isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        message = f"{error.detail}: {request.method} {path}"
    elif type(error) in _STATUSES:
        status, message = _STATUSES[type(error)], str(error)
    else:
        status, message = 500, "the server failed; its log has the details"
    if status == 503:
        log.warning("%s %r: %s", request.method, path, message)
    problem = Problem(message[:MAX_TEXT_LENGTH])
    if path.startswith("/v1/namespaces/"):
        return Response(msgspec.msgpack.encode(problem), status, headers, CONTENT_TYPE)
    return Response(msgspec.json.encode(problem), status, headers, JSON_CONTENT_TYPE)
