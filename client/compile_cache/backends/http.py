"""Implements the back end for the cache service. Every failure is raised as a ServerError."""

import functools
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin

import msgspec
import urllib3

from compile_cache.backends.base import Backend, Count, KeyDescription, Progress
from compile_cache.errors import (
    ServerBusy,
    ServerDenial,
    ServerError,
    ServerRefusal,
    ServerTimeout,
    ServerUnreachable,
)
from compile_cache.protocol import entries
from compile_cache.protocol.directory import Directory, DirectoryRequest
from compile_cache.protocol.entries import Blob, Found
from compile_cache.protocol.events import Report
from compile_cache.protocol.frames import FRAME_LENGTH
from compile_cache.protocol.leases import Claim, Renewal, Ruling
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.protocol.usage import Recall, Recalled, Remember, Usage
from compile_cache.settings import PREFIX, Settings

M = TypeVar("M", bound=msgspec.Struct)

_CHUNK = 1 << 18
# This only frees a thread that the job gave up on. The job's own deadline is in its WaitBudget.
_SOCKET_TIMEOUT = 60.0
# After one of these statuses it is useless to send the same request again.
_REFUSALS = (400, 413, 422, 507)
# A firewall may drop an idle connection without a word, and a request on it would hang.
_IDLE_SECONDS = 30.0
_REDIRECTS = (302, 303, 307)
_DEFAULT_PAUSE, _MIN_PAUSE, _MAX_PAUSE = 1.0, 0.1, 60.0


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Adds the user's CA. The system's CAs stay trusted, for a redirect to the object store."""
    if settings.ca_file is None:
        return None
    context = urllib3.util.create_urllib3_context()
    context.load_default_certs()
    try:
        context.load_verify_locations(settings.ca_file)
    except OSError:
        raise ValueError(f"{PREFIX}CA_FILE: {settings.ca_file} holds no PEM certificate") from None
    return context


def _pause_asked_by(response: urllib3.BaseHTTPResponse) -> float:
    text = response.headers.get("Retry-After", "").strip()
    seconds = float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else _DEFAULT_PAUSE
    return min(max(seconds, _MIN_PAUSE), _MAX_PAUSE)


class HttpBackend(Backend):
    """Sends msgpack requests to the cache service over a pool of HTTP connections."""

    def __init__(self, settings: Settings, count: Count = lambda name, amount: None) -> None:
        super().__init__()
        self._base = f"{settings.url}/v1/namespaces/{settings.namespace}/"
        self._url, self._namespace = settings.url, settings.namespace
        self._token = settings.token
        self._count = count
        self._new_pool = functools.partial(
            urllib3.PoolManager,
            maxsize=32,
            retries=False,
            timeout=max(_SOCKET_TIMEOUT, settings.timeout),
            ssl_context=_tls_context(settings),
        )
        self._pool = self._new_pool()
        self._answered_at: float | None = None

    def lookup(
        self,
        request: entries.Lookup,
        progress: Progress,
        on_found: Callable[[Found], None],
        on_blob: Callable[[Blob, bytes], None],
    ) -> None:
        with self._needing_read_right(), self._post("lookup", request) as response:
            found = self._read_frame(response, Found)
            if found is None or not {entry.ref for entry in found.entries} >= set(request.refs):
                raise ServerError("its answer leaves out keys that were asked for")
            self.refuses_token = False
            on_found(found)
            expected = {variant.blob for entry in found.entries for variant in entry.variants}
            while blob := self._read_frame(response, Blob):
                if blob not in expected:
                    raise ServerError("it sent a blob that was not asked for")
                expected.remove(blob)
                on_blob(blob, self._read_blob(response, blob, progress))

    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        url = f"{self._base}blobs/{blob.digest}"
        with self._request("GET", url, self._headers(), allow=(404, *_REDIRECTS)) as response:
            if response.status not in _REDIRECTS:
                return None if response.status == 404 else self._read_blob(response, blob, progress)
            presigned = urljoin(url, response.headers.get("Location", ""))
        # The token is not sent to the object store. The caller checks the blob's digest.
        with self._request("GET", presigned, {}, allow=(404,)) as response:
            return None if response.status == 404 else self._read_blob(response, blob, progress)

    def upload(self, blob: Blob, data: bytes) -> None:
        headers = self._headers("application/octet-stream")
        with self._request("PUT", f"{self._base}blobs/{blob.digest}", headers, data):
            pass

    def publish(self, offers: list[entries.Offer]) -> list[entries.Verdict]:
        verdicts = self._ask("publish", entries.Publish(offers), entries.Published).verdicts
        if len(verdicts) != len(offers):
            raise ServerError("its answer leaves out entries that were offered")
        return verdicts

    def report(self, report: Report) -> None:
        self._tell("events", report)

    def quarantine(self, request: entries.Quarantine) -> None:
        self._tell("quarantine", request)

    def claim(self, claim: Claim) -> Ruling:
        return self._ask("leases/claim", claim, Ruling)

    def renew(self, renewal: Renewal) -> None:
        self._tell("leases/renew", renewal)

    def recall(self, request: Recall) -> list[Usage]:
        return self._ask("usage/recall", request, Recalled).usages

    def remember(self, request: Remember) -> None:
        self._tell("usage/remember", request)

    def describe_key(self, ref: entries.Ref) -> KeyDescription | None:
        query = urlencode({"namespace": self._namespace, "kind": ref.kind})
        url = f"{self._url}/v1/entries/{ref.key}?{query}"
        with self._request("GET", url, self._headers(), allow=(404,)) as response:
            if response.status == 404:
                return None
            return msgspec.json.decode(self._read(response, MAX_MESSAGE_BYTES), type=KeyDescription)

    def revocations(self, holdings: Holdings) -> Revocations:
        return self._ask("revocations", holdings, Revocations)

    def directory(self, request: DirectoryRequest) -> Directory:
        return self._ask("directory", request, Directory)

    def _ask(self, route: str, message: msgspec.Struct, answer: type[M]) -> M:
        with self._post(route, message) as response:
            return msgspec.msgpack.decode(self._read(response, MAX_MESSAGE_BYTES), type=answer)

    def _tell(self, route: str, message: msgspec.Struct) -> None:
        with self._post(route, message):
            pass

    def _headers(self, content_type: str = "") -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        return headers | ({"Content-Type": content_type} if content_type else {})

    @contextmanager
    def _needing_read_right(self) -> Iterator[None]:
        try:
            yield
        except ServerDenial:
            self.refuses_token = True
            raise

    @contextmanager
    def _post(self, route: str, message: msgspec.Struct) -> Iterator[urllib3.BaseHTTPResponse]:
        body = msgspec.msgpack.encode(message)
        headers = self._headers(entries.CONTENT_TYPE)
        with self._request("POST", self._base + route, headers, body) as response:
            yield response

    @contextmanager
    def _request(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes = b"",
        allow: tuple[int, ...] = (),
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        response = None
        self._count("round_trips", 1)
        try:
            response = self._open(method, url, headers, body)
            self._count("bytes_uploaded", len(body))
            if response.status not in allow and not 200 <= response.status < 300:
                raise self._problem(response)
            yield response
            self._read(response, _CHUNK)  # reaching the end returns the connection to the pool
        except urllib3.exceptions.NewConnectionError as error:  # urllib3 makes it a TimeoutError
            raise ServerUnreachable(f"cannot connect ({error.__cause__ or error})") from None
        except urllib3.exceptions.TimeoutError:
            raise ServerTimeout("it did not answer") from None
        except urllib3.exceptions.LocationValueError:  # not echoed: a presigned URL is a secret
            raise ServerError("it redirected to a malformed address") from None
        except urllib3.exceptions.HTTPError as error:
            message = f"the connection failed ({self._quoted(str(error))})"
            if "CERTIFICATE_VERIFY_FAILED" in message:
                message += f"; for a private CA, set {PREFIX}CA_FILE"
            raise ServerError(message) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ServerError(f"its answer makes no sense ({self._quoted(str(error))})") from None
        finally:
            if response is not None:
                response.close()

    def _open(
        self, method: str, url: str, headers: dict[str, str], body: bytes
    ) -> urllib3.BaseHTTPResponse:
        """Sends the request, and retries once if the peer had closed a kept-alive connection."""
        options: dict[str, Any] = dict.fromkeys(
            ("preload_content", "decode_content", "redirect"), False
        )
        options |= {"body": body or None, "headers": headers}
        if url == f"{self._base}events":
            # A report that is sent twice counts twice, so it gets a new connection and one try.
            return self._new_pool().urlopen(method, url, **options)
        if self._answered_at and time.monotonic() - self._answered_at > _IDLE_SECONDS:
            self._drop_connections()
        may_be_stale = self._answered_at is not None
        try:
            response = self._pool.urlopen(method, url, **options)
        except (urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
            if not may_be_stale:
                raise
            self._drop_connections()
            self._count("round_trips", 1)
            response = self._pool.urlopen(method, url, **options)
        self._answered_at = time.monotonic()
        return response

    def _drop_connections(self) -> None:
        self._answered_at = None
        self._pool.clear()

    def _problem(self, response: urllib3.BaseHTTPResponse) -> ServerError:
        message = f"it answered {response.status}"
        if response.headers.get("Content-Type") == entries.CONTENT_TYPE:
            problem = msgspec.msgpack.decode(self._read(response, _CHUNK), type=entries.Problem)
            message += f" ({self._quoted(problem.error)})"
        if response.status == 401:
            self.refuses_token = True
            advice = f"{'check' if self._token else 'set'} {PREFIX}TOKEN or {PREFIX}TOKEN_FILE"
            return ServerError(f"{message}; {advice}")
        if response.status == 403:
            return ServerDenial(message)
        if response.status == 429:
            return ServerBusy(message, _pause_asked_by(response))
        return (ServerRefusal if response.status in _REFUSALS else ServerError)(message)

    def _quoted(self, text: str) -> str:
        """Hides the token in error text, since the peer may have echoed the request's headers."""
        return (text.replace(self._token, "***") if self._token else text)[:200]

    def _read(self, response: urllib3.BaseHTTPResponse, size: int) -> bytes:
        data = response.read(size)
        self._count("bytes_downloaded", len(data))
        return data

    def _read_frame(self, response: urllib3.BaseHTTPResponse, kind: type[M]) -> M | None:
        if not (prefix := self._read(response, FRAME_LENGTH.size)):
            return None
        whole = len(prefix) == FRAME_LENGTH.size
        if not whole or (length := FRAME_LENGTH.unpack(prefix)[0]) > MAX_MESSAGE_BYTES:
            raise ServerError("its answer is not that of a compile cache")
        return msgspec.msgpack.decode(self._read(response, length), type=kind)

    def _read_blob(
        self, response: urllib3.BaseHTTPResponse, blob: Blob, progress: Progress
    ) -> bytes:
        """Reads a blob. A truncated one is returned as it is, and then fails its digest check."""
        chunks = []
        left = blob.size
        while left and (chunk := self._read(response, min(left, _CHUNK))):
            chunks.append(chunk)
            left -= len(chunk)
            progress(len(chunk))
        return b"".join(chunks)
