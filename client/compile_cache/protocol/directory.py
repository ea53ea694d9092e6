"""Defines the messages by which a distant job lists the keys, and so misses without asking."""

from msgspec import Struct

from compile_cache.protocol.names import Seconds

PREFIX_BYTES = 4
# A namespace with more entries, counting those that it reads through to, has no directory.
MAX_KEYS = 50_000


class DirectoryRequest(Struct):
    """Is the body of `POST directory`, which is answered by `Directory`."""

    # Only the keys that were stored this recently are wanted.
    within_seconds: Seconds | None = None


class Directory(Struct):
    # This holds each key's prefix, back to back, or None if there are too many.
    prefixes: bytes | None


def prefix_of(key: str) -> bytes:
    return bytes.fromhex(key[: 2 * PREFIX_BYTES])
