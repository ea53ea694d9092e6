"""The round trip of `cachectl doctor`, which reaches the store and leaves nothing behind."""

import io
import uuid

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.probe import Probe
from compile_cache.store_format.layout import PROBES
from compile_cache_service.api.bodies import msgpack_response, read_message
from compile_cache_service.api.context import Context
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend


def probe_routes(context: Context) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/namespaces/{namespace}/probe")
    async def post_probe(request: Request) -> Response:
        context.authorize(request, "write")
        return msgpack_response(
            await context.serve("writes", _echo, await read_message(request, Probe))
        )

    return router


def _echo(backend: Backend, probe: Probe) -> Probe:
    name = PROBES + uuid.uuid4().hex
    backend.store.put(name, io.BytesIO(probe.content))
    try:
        [content] = backend.store.read_many([name])
    finally:
        backend.store.delete([name])
    if content is None:
        raise Unavailable("the store lost an object that it had just accepted")
    return Probe(content)
