"""Serves the dashboard's files, which hold no data and so need no token."""

import gzip
from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter, Request, Response

from compile_cache.protocol.names import digest_of
from compile_cache_service.api.context import Context
from compile_cache_service.errors import NotFound

FOLDER = Path(__file__).parents[2] / "dashboard"

# The answers of `mimetypes` depend on the host, and a browser refuses a module of the wrong type.
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy to make a trusted value, no script can turn a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Under "no-referrer", a browser may hide the origin of the page's own POSTs.
    "Referrer-Policy": "same-origin",
    # Checked on each load, so that an upgrade never mixes old modules with new.
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


@dataclass(frozen=True)
class _File:
    content_type: str
    content: bytes
    gzipped: bytes
    # It is a digest of the content and not a date, so that replicas agree.
    etag: str

    @classmethod
    def read(cls, path: Path) -> "_File":
        content = path.read_bytes()
        gzipped = gzip.compress(content, compresslevel=6)
        return cls(_CONTENT_TYPES[path.suffix], content, gzipped, f'W/"{digest_of(content)}"')

    def answer(self, request: Request) -> Response:
        headers = {**_HEADERS, "ETag": self.etag}
        if self.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            headers["Content-Encoding"] = "gzip"
            return Response(self.gzipped, headers=headers, media_type=self.content_type)
        return Response(self.content, headers=headers, media_type=self.content_type)


def dashboard_routes(context: Context) -> APIRouter:
    router = APIRouter()
    page = _File.read(FOLDER / "index.html")
    assets = {
        path.relative_to(FOLDER / "assets").as_posix(): _File.read(path)
        for path in (FOLDER / "assets").rglob("*")
        if path.suffix in _CONTENT_TYPES
    }

    @router.api_route("/", methods=["GET", "HEAD"])
    async def index(request: Request) -> Response:
        return page.answer(request)

    @router.api_route("/assets/{name:path}", methods=["GET", "HEAD"])
    async def asset(request: Request, name: str) -> Response:
        if name not in assets:
            raise NotFound(f"the dashboard has no file {name[:200]!r}")
        return assets[name].answer(request)

    return router
