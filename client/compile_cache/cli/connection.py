"""Calls the server's operator routes."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import urlencode

import click
import msgspec

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.protocol.admin import JSON_CONTENT_TYPE
from compile_cache.protocol.entries import Problem

CONNECT_SECONDS = 5.0
READ_SECONDS = 60.0

Answer = TypeVar("Answer", bound=msgspec.Struct)

_EXIT_CODES = {400: ExitCode.USAGE, 404: ExitCode.NOT_FOUND, 409: ExitCode.USAGE}


class Connection:
    def __init__(self, url: str) -> None:
        from compile_cache.settings import parse_url

        try:
            self._url = parse_url(url)
        except ValueError as error:
            raise Failure(str(error), ExitCode.USAGE) from None

    def get(self, path: str, query: Mapping[str, str | None], answer: type[Answer]) -> Answer:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return self._call("GET", f"{path}?{given}", None, answer, READ_SECONDS)

    def post(self, path: str, message: msgspec.Struct, answer: type[Answer]) -> Answer:
        # No time limit: a purge takes as long as the cache is large.
        return self._call("POST", path, msgspec.json.encode(message), answer, None)

    def _call(
        self, method: str, path: str, body: bytes | None, answer: type[Answer], wait: float | None
    ) -> Answer:
        import urllib3

        try:
            response = urllib3.request(
                method,
                self._url + path,
                body=body,
                headers={"Content-Type": JSON_CONTENT_TYPE} if body else {},
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=wait),
                retries=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise Failure(
                f"no answer from {self._url} ({error.__cause__ or error}); start a server with "
                "`cachectl serve`, or name one with --url or COMPILE_CACHE_URL",
                ExitCode.UNAVAILABLE,
            ) from None
        status = response.status
        otherwise = ExitCode.UNAVAILABLE if status in (502, 503, 504) else ExitCode.FAILED
        try:
            if status == 200:
                return msgspec.json.decode(response.data, type=answer)
            problem = msgspec.json.decode(response.data, type=Problem)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            message = f"{self._url} does not answer like a compile cache (HTTP {status})"
            raise Failure(message, otherwise) from None
        raise Failure(problem.error, _EXIT_CODES.get(status, otherwise))


def print_json(message: msgspec.Struct) -> None:
    import json

    # Escaping all but ASCII keeps users' control characters away from the terminal.
    click.echo(json.dumps(msgspec.to_builtins(message), indent=2))
