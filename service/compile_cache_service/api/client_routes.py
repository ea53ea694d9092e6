"""The msgpack routes that training jobs use."""

import itertools
import re
from contextlib import closing

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from compile_cache.protocol.entries import Blob, Lookup, Publish, Published, Quarantine
from compile_cache.protocol.frames import frame
from compile_cache.protocol.limits import MAX_BLOB_BYTES
from compile_cache.protocol.names import DIGEST_PATTERN, parse_namespace
from compile_cache_service.api.bodies import msgpack_response, read_message, refuse_declared_excess
from compile_cache_service.api.context import Context
from compile_cache_service.cache import blobs
from compile_cache_service.cache.lookup import attach, choose_attachments, find
from compile_cache_service.cache.publish import publish, quarantine
from compile_cache_service.cache.selection import parsed
from compile_cache_service.errors import Invalid
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import BlobId

BYTES_CONTENT_TYPE = "application/octet-stream"


def client_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}")

    @router.post("/lookup")
    async def post_lookup(namespace: str, request: Request) -> Response:
        namespace = parsed(parse_namespace, namespace)
        lookup = await read_message(request, Lookup)
        head, attachments = await context.run(_begin_answer, namespace, lookup)
        if not attachments:
            return Response(head, media_type=BYTES_CONTENT_TYPE)
        body = itertools.chain([head], attach(context.backend, namespace, attachments))
        return StreamingResponse(body, media_type=BYTES_CONTENT_TYPE)

    @router.get("/blobs/{digest}")
    async def get_blob(namespace: str, digest: str) -> Response:
        size, chunks = await context.run(blobs.download, _blob_id(namespace, digest))
        headers = {"Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
        return StreamingResponse(chunks, headers=headers, media_type=BYTES_CONTENT_TYPE)

    @router.put("/blobs/{digest}")
    async def put_blob(namespace: str, digest: str, request: Request) -> Response:
        blob = _blob_id(namespace, digest)
        refuse_declared_excess(request, "a blob", MAX_BLOB_BYTES)
        with closing(await context.run(blobs.Upload, blob)) as upload:
            async for chunk in request.stream():
                if chunk:
                    await run_in_threadpool(upload.write, chunk)
            await run_in_threadpool(upload.commit)
        return Response(status_code=204)

    @router.post("/publish")
    async def post_publish(namespace: str, request: Request) -> Response:
        namespace = parsed(parse_namespace, namespace)
        offers = (await read_message(request, Publish)).offers
        verdicts = await context.run(publish, context.publishers, namespace, offers)
        return msgpack_response(Published(verdicts))

    @router.post("/quarantine")
    async def post_quarantine(namespace: str, request: Request) -> Response:
        namespace = parsed(parse_namespace, namespace)
        await context.run(quarantine, namespace, await read_message(request, Quarantine))
        return Response(status_code=204)

    return router


def _begin_answer(backend: Backend, namespace: str, lookup: Lookup) -> tuple[bytes, list[Blob]]:
    found = find(backend, namespace, lookup.refs)
    return frame(found), choose_attachments(found, lookup)


def _blob_id(namespace: str, digest: str) -> BlobId:
    if not re.match(DIGEST_PATTERN, digest):
        raise Invalid("a digest is 'sha256-' and 64 lower-case hexadecimal digits")
    return BlobId(parsed(parse_namespace, namespace), digest)
