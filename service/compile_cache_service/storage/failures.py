"""Translates a library's errors at the edge of storage."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache_service.errors import StorageFull, Unavailable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# SQLite's errors carry no code before Python 3.11, and Redis's none inside a script.
_NO_ROOM_WORDS = ("database or disk is full", "used memory > 'maxmemory'")


@contextmanager
def unavailable_on(
    what: str, *errors: type[Exception], kind: type[Unavailable] = Unavailable
) -> Iterator[None]:
    try:
        yield
    except errors as error:
        message = f"{what} failed: {error}"
        if getattr(error, "errno", None) in _NO_ROOM or any(w in message for w in _NO_ROOM_WORDS):
            raise StorageFull(message) from error
        raise kind(message) from error
