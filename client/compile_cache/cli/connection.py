"""Calls the server's operator routes."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO, TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import click
import msgspec

from compile_cache import locations
from compile_cache.cli import credentials
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.entries import CONTENT_TYPE, Problem

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

CONNECT_SECONDS = 5.0
READ_SECONDS = 60.0
RATE_RETRIES = 5

Answer = TypeVar("Answer", bound=msgspec.Struct)
T = TypeVar("T")
Query = Mapping[str, str | None]

# These mean the same from a proxy as from the server.
_ANYONES_EXIT_CODES = {
    **dict.fromkeys([401, 403], ExitCode.DENIED),
    **dict.fromkeys([429, 502, 503, 504, 507], ExitCode.UNAVAILABLE),
}
_EXIT_CODES = {
    **_ANYONES_EXIT_CODES,
    **dict.fromkeys([400, 409], ExitCode.USAGE),
    404: ExitCode.NOT_FOUND,
}


class Connection:
    """Takes its token and CA from the running command's `url_option`, or else from variables."""

    def __init__(self, url: str, *, needs_server: bool = False, **needs: Any) -> None:
        """`needs` are the fields of `visits.Needs`, for a URL that names no server."""
        import urllib3

        try:
            self.url = url = locations.parse(url)
        except ValueError as error:
            raise Failure(str(error), ExitCode.USAGE) from None
        if locations.SEPARATOR in url or not locations.is_server(url):
            from compile_cache.cli import visits

            self.url = visits.chosen_from(url)
        self.is_visit = not locations.is_server(self.url)
        if not self.is_visit:
            self.token, self.ca_file = credentials.token(), credentials.ca_file()
        elif needs_server:
            message = f"only a server has tokens and read-through, and {self.url} is not one"
            raise Failure(message, ExitCode.USAGE)
        else:
            visit = visits.visiting(self.url, url, visits.Needs(**needs))
            self.url, self.token = click.get_current_context().with_resource(visit)
            self.ca_file = None
        self._pool = urllib3.PoolManager(maxsize=16, ssl_context=credentials.trust(self.ca_file))

    def get(self, path: str, query: Query, answer: type[Answer]) -> Answer:
        return self._decode(self.request("GET", with_query(path, query)), answer)

    def post(
        self, path: str, message: msgspec.Struct, answer: type[Answer], *, long: bool = False
    ) -> Answer:
        """`long` removes the time limit, for work that grows with the cache."""
        body, headers = msgspec.json.encode(message), {"Content-Type": JSON_CONTENT_TYPE}
        return self._decode(self.request("POST", path, body, headers, long=long), answer)

    def request(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        long: bool = False,
        stream: bool = False,
    ) -> "BaseHTTPResponse":
        """Calls any route. An answer other than 2xx raises a `Failure`."""
        import urllib3

        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        # Only a blob's GET is redirected. urllib3 keeps the token from another host.
        follows = method == "GET" and "/blobs/" in path
        retries = urllib3.Retry(
            total=None,
            connect=False,
            read=False,
            other=0,
            redirect=1,
            # A request refused for its rate was not begun, so it is safe to send again.
            status=0 if isinstance(body, Iterator) else RATE_RETRIES,
            status_forcelist=[429],
            allowed_methods=None,
            raise_on_status=False,
        )
        send = partial(
            self._pool.request,
            method,
            self.url + path,
            body=body,
            headers={**authorization, **(headers or {})},
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=None if long else READ_SECONDS),
            retries=retries,
            redirect=follows,
            preload_content=not stream,
        )
        try:
            response = self.while_alive(send) if long else send()
            if not 200 <= response.status < 300:
                raise self._refusal(response)
        except urllib3.exceptions.HTTPError as error:
            raise Failure(self._why_silent(error), ExitCode.UNAVAILABLE) from None
        return response

    def while_alive(self, work: Callable[[], T]) -> T:
        """No time limit suits every cache, so this waits for as long as the server answers."""
        from concurrent.futures import Future, wait

        import urllib3

        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor, whose thread would keep the process from exiting.
        threading.Thread(target=run, daemon=True).start()
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
        while not wait([outcome], READ_SECONDS).done:
            try:
                # Any status will do: a proxy need not pass this route on.
                self._pool.request("GET", f"{self.url}/healthz", timeout=timeout, retries=False)
            except urllib3.exceptions.HTTPError as error:
                if not outcome.done():
                    raise Failure(self._why_silent(error), ExitCode.UNAVAILABLE) from None
        return outcome.result()

    def _why_silent(self, error: Exception) -> str:
        from urllib3.exceptions import ProtocolError, ReadTimeoutError

        cause = error.__cause__ or error
        scheme, _, address = self.url.partition("://")
        if isinstance(error, ReadTimeoutError):
            return f"{self.url} gave no answer for {READ_SECONDS:g} s"
        if isinstance(error, ProtocolError):
            advice = f"; if it serves TLS, use https://{address}" if scheme == "http" else ""
            return f"{self.url} closed the connection without a whole answer{advice}"
        if any(sign in str(cause) for sign in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")):
            return f"{self.url} does not answer in TLS; if it serves none, use http://{address}"
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            return (
                f"the certificate of {self.url} is not trusted ({cause}); name a private CA with "
                "--ca-file or COMPILE_CACHE_CA_FILE"
            )
        return (
            f"no answer from {self.url} ({cause}); start a server with `cachectl serve`, or name "
            "one with --url or COMPILE_CACHE_URL"
        )

    def _refusal(self, response: "BaseHTTPResponse") -> Failure:
        message = self._decode(response, Problem).error
        if response.status == 401 and not self.token:
            message += "; give one with COMPILE_CACHE_TOKEN or --token-file"
        return Failure(message, _EXIT_CODES.get(response.status, ExitCode.FAILED), response.status)

    def _decode(self, response: "BaseHTTPResponse", answer: type[Answer]) -> Answer:
        try:
            if response.headers.get("Content-Type") == CONTENT_TYPE:
                return msgspec.msgpack.decode(response.data, type=answer)
            return msgspec.json.decode(response.data, type=answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            status = response.status
            raise Failure(
                f"{self.url} does not answer like a compile cache (HTTP {status})",
                _ANYONES_EXIT_CODES.get(status, ExitCode.FAILED),
            ) from None


def with_query(path: str, query: Query) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}"
