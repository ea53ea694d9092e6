"""Reads and writes the bodies of requests, within their limits."""

from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Scope

from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.entries import CONTENT_TYPE
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES
from compile_cache_service.api import admission
from compile_cache_service.errors import Invalid, TooLarge, WrongContentType

BYTES_CONTENT_TYPE = "application/octet-stream"
_SMALL_BYTES = 128 << 10

Message = TypeVar("Message", bound=msgspec.Struct)


def header(scope: Scope, lower_case_name: bytes) -> str:
    for name, value in scope["headers"]:
        if name == lower_case_name:
            return str(value, "latin-1")
    return ""


def declared_size(request: Request) -> int:
    # The HTTP parser has already refused a length that is not a number.
    return int(header(request.scope, b"content-length") or 0)


def refuse_declared_excess(request: Request, what: str, limit: int) -> None:
    if declared_size(request) > limit:
        raise TooLarge(f"{what} may have at most {limit} bytes")


async def read_message(
    request: Request, kind: type[Message], content_type: str = CONTENT_TYPE
) -> Message:
    # Browsers send neither of our types to another origin without a preflight, which fails.
    given = header(request.scope, b"content-type")
    if given.partition(";")[0].strip().lower() != content_type:
        raise WrongContentType(f"this route needs the header Content-Type: {content_type}")
    refuse_declared_excess(request, "a message", MAX_MESSAGE_BYTES)
    body, more = bytearray(), True
    # `request.stream()` is an asynchronous generator, which is slow compared with a lookup.
    while more:
        piece = await request.receive()
        if piece["type"] == "http.disconnect":
            raise ClientDisconnect
        body += piece.get("body", b"")
        more = piece.get("more_body", False)
        if len(body) > _SMALL_BYTES:
            # Decoded, a message takes many times its size.
            await admission.current.get().reserve(declared_size(request) or MAX_MESSAGE_BYTES)
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge(f"a message may have at most {MAX_MESSAGE_BYTES} bytes")
    try:
        if content_type == JSON_CONTENT_TYPE:
            return msgspec.json.decode(body, type=kind)
        return msgspec.msgpack.decode(body, type=kind)
    except RecursionError:
        raise Invalid(f"the body is not a valid {kind.__name__}: it nests too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"the body is not a valid {kind.__name__}: {error}") from None


def msgpack_response(message: msgspec.Struct) -> Response:
    return Response(msgspec.msgpack.encode(message), media_type=CONTENT_TYPE)


def json_response(message: object) -> Response:
    return Response(msgspec.json.encode(message), media_type=JSON_CONTENT_TYPE)
