"""The one place where failures become HTTP statuses."""

import logging
import math

import msgspec
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.entries import CONTENT_TYPE, Problem
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache_service import errors
from compile_cache_service.access.secret import redact

_STATUSES: dict[type[Exception], int] = {
    errors.Invalid: 400,
    ClientDisconnect: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.TooSlow: 408,
    errors.Ambiguous: 409,
    errors.TooLarge: 413,
    errors.WrongContentType: 415,
    errors.TooManyRequests: 429,
    errors.Unavailable: 503,
    errors.StorageFull: 507,
}

log = logging.getLogger(__name__)


def install(app: FastAPI) -> None:
    for kind in (*_STATUSES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, error_response)


async def error_response(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    headers = None
    if isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        message = f"{error.detail}: {request.method} {path}"
    elif isinstance(error, RequestValidationError):
        # FastAPI's own answer is not a `Problem`, and it echoes the input.
        first = error.errors()[0]
        status, message = 400, f"the parameter {first['loc'][-1]} is invalid: {first['msg']}"
    elif kind := next((each for each in type(error).__mro__ if each in _STATUSES), None):
        status, message = _STATUSES[kind], str(error)
    else:
        status, message = 500, "the server failed; its log has the details"
    if isinstance(error, errors.Unauthenticated):
        headers = {"WWW-Authenticate": "Bearer"}
    elif isinstance(error, errors.TooSlow):
        headers = {"Connection": "close"}
    elif isinstance(error, errors.TooManyRequests):
        headers = {"Retry-After": str(math.ceil(error.retry_after_seconds))}
    elif isinstance(error, errors.Unavailable):
        log.warning("%s %r: %s", request.method, path, message)
    problem = Problem(redact(message)[:MAX_TEXT_LENGTH])
    if path.startswith("/v1/namespaces/"):
        return Response(msgspec.msgpack.encode(problem), status, headers, CONTENT_TYPE)
    return Response(msgspec.json.encode(problem), status, headers, JSON_CONTENT_TYPE)
