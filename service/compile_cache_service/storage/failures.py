"""Translates a library's errors at the edge of storage."""

from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache_service.errors import Unavailable


@contextmanager
def unavailable_on(what: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise Unavailable(f"{what} failed: {error}") from error
