"""The routes by which jobs upload and download blobs."""

import re
from collections.abc import Sequence
from contextlib import closing

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.limits import MAX_BLOB_BYTES
from compile_cache.protocol.names import DIGEST_PATTERN
from compile_cache.store_format.layout import blob_name
from compile_cache.store_format.records import BlobId
from compile_cache_service.api.admission import on_thread
from compile_cache_service.api.bodies import refuse_declared_excess
from compile_cache_service.api.context import Context
from compile_cache_service.api.streams import Stream
from compile_cache_service.cache import blobs
from compile_cache_service.cache.lookup import locate_blob
from compile_cache_service.errors import Invalid
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import CHUNK_BYTES

# S3 checks this when a download begins.
PRESIGNED_SECONDS = 60


def blob_routes(context: Context) -> APIRouter:
    router = APIRouter(prefix="/v1/namespaces/{namespace}")
    presign_above = context.settings.presign_above_bytes

    @router.get("/blobs/{digest}")
    async def get_blob(digest: str, request: Request) -> Response:
        _, namespace = context.authorize(request, "read")
        chain = context.access.chain(namespace)
        return await context.serve(
            "reads", _answer_download, chain, _parse_digest(digest), presign_above
        )

    @router.put("/blobs/{digest}")
    async def put_blob(digest: str, request: Request) -> Response:
        _, namespace = context.authorize(request, "write")
        blob = BlobId(namespace, _parse_digest(digest))
        refuse_declared_excess(request, "a blob", MAX_BLOB_BYTES)
        with closing(blobs.Upload(context.backend, blob)) as upload:
            # The socket gives small pieces, and each switch to a thread is slow.
            pending = bytearray()
            async for chunk in request.stream():
                pending += chunk
                if len(pending) >= CHUNK_BYTES:
                    await on_thread("writes", upload.write, bytes(pending))
                    pending.clear()
            await on_thread("writes", upload.write, bytes(pending))
            await context.serve("writes", upload.commit)
        return Response(status_code=204)

    return router


def _answer_download(
    backend: Backend, chain: Sequence[str], digest: str, presign_above: int | None
) -> Response:
    blob = locate_blob(backend, chain, digest)
    if presign_above is not None and backend.presign:
        name = blob_name(blob)
        if (backend.blobs.size(name) or 0) > presign_above:
            url = backend.presign(name, PRESIGNED_SECONDS)
            return Response(status_code=307, headers={"Location": url, "Cache-Control": "no-store"})
    found = blobs.download(backend, blob)
    return Stream(found.chunks, size=found.size)


def _parse_digest(text: str) -> str:
    if not re.match(DIGEST_PATTERN, text):
        raise Invalid("a digest is 'sha256-' and 64 lower-case hexadecimal digits")
    return text
