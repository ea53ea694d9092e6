"""The server's routes as blocking calls. Every failure leaves here as a ServerError."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import urllib3

from compile_cache.errors import ServerError, ServerRefusal, ServerTimeout
from compile_cache.ledger import Ledger
from compile_cache.protocol import entries
from compile_cache.protocol.entries import Blob, Found
from compile_cache.protocol.events import Report
from compile_cache.protocol.frames import FRAME_LENGTH
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES
from compile_cache.settings import Settings

M = TypeVar("M", bound=msgspec.Struct)
# Told the size of each piece of a blob as it arrives.
Progress = Callable[[int], None]

_CHUNK = 1 << 18
# Only frees a thread that was given up on; the job's own deadline is in patience.py.
_SOCKET_TIMEOUT = 60.0
# Statuses that say the request itself is at fault, so that sending it again is useless.
_REFUSALS = (400, 413, 422)


class Server:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._base = f"{settings.url}/v1/namespaces/{settings.namespace}/"
        self._headers = {"Authorization": f"Bearer {settings.token}"} if settings.token else {}
        self._ledger = ledger
        self._pool = urllib3.PoolManager(
            maxsize=4, retries=False, timeout=max(_SOCKET_TIMEOUT, settings.timeout)
        )

    def lookup(
        self, request: entries.Lookup, progress: Progress, on_blob: Callable[[Blob, bytes], None]
    ) -> Found:
        with self._post("lookup", request) as response:
            found = self._read_frame(response, Found)
            if found is None or not {entry.ref for entry in found.entries} >= set(request.refs):
                raise ServerError("its answer leaves out keys that were asked for")
            expected = {variant.blob for entry in found.entries for variant in entry.variants}
            while blob := self._read_frame(response, Blob):
                if blob not in expected:
                    raise ServerError("it sent a blob that was not asked for")
                expected.remove(blob)
                on_blob(blob, self._read_blob(response, blob, progress))
            return found

    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        with self._request("GET", f"blobs/{blob.digest}", allow=404) as response:
            return None if response.status == 404 else self._read_blob(response, blob, progress)

    def upload(self, blob: Blob, data: bytes) -> None:
        with self._request("PUT", f"blobs/{blob.digest}", data, "application/octet-stream"):
            pass

    def publish(self, offers: list[entries.Offer]) -> list[entries.Verdict]:
        with self._post("publish", entries.Publish(offers)) as response:
            body = self._read(response, MAX_MESSAGE_BYTES)
            verdicts = msgspec.msgpack.decode(body, type=entries.Published).verdicts
        if len(verdicts) != len(offers):
            raise ServerError("its answer leaves out entries that were offered")
        self._ledger.add("stores", verdicts.count("stored"))
        return verdicts

    def notify(self, message: Report | entries.Quarantine) -> None:
        with self._post("events" if isinstance(message, Report) else "quarantine", message):
            pass

    @contextmanager
    def _post(self, route: str, message: msgspec.Struct) -> Iterator[urllib3.BaseHTTPResponse]:
        body = msgspec.msgpack.encode(message)
        with self._request("POST", route, body, entries.CONTENT_TYPE) as response:
            yield response

    @contextmanager
    def _request(
        self, method: str, route: str, body: bytes = b"", content_type: str = "", allow: int = 200
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = self._headers | ({"Content-Type": content_type} if content_type else {})
        response = None
        self._ledger.add("round_trips")
        try:
            response = self._pool.urlopen(
                method,
                self._base + route,
                body=body or None,
                headers=headers,
                preload_content=False,
                decode_content=False,
                redirect=False,
            )
            self._ledger.add("bytes_uploaded", len(body))
            if response.status != allow and not 200 <= response.status < 300:
                raise self._problem(response)
            yield response
            self._read(response, _CHUNK)  # reaching the end returns the connection to the pool
        except urllib3.exceptions.NewConnectionError as error:  # a TimeoutError, oddly
            raise ServerError(f"cannot connect ({error.__cause__ or error})") from None
        except urllib3.exceptions.TimeoutError:
            raise ServerTimeout("it did not answer") from None
        except urllib3.exceptions.HTTPError as error:
            raise ServerError(f"the connection failed ({str(error)[:200]})") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ServerError(f"its answer makes no sense ({error})") from None
        finally:
            if response is not None:
                response.close()

    def _problem(self, response: urllib3.BaseHTTPResponse) -> ServerError:
        message = f"it answered {response.status}"
        if response.headers.get("Content-Type") == entries.CONTENT_TYPE:
            problem = msgspec.msgpack.decode(self._read(response, _CHUNK), type=entries.Problem)
            message += f" ({problem.error[:200]})"
        return (ServerRefusal if response.status in _REFUSALS else ServerError)(message)

    def _read(self, response: urllib3.BaseHTTPResponse, size: int) -> bytes:
        data = response.read(size)
        self._ledger.add("bytes_downloaded", len(data))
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
        """Fewer bytes than stated come back as they are, and fail the digest."""
        chunks = []
        left = blob.size
        while left and (chunk := self._read(response, min(left, _CHUNK))):
            chunks.append(chunk)
            left -= len(chunk)
            progress(len(chunk))
        return b"".join(chunks)
