"""Messages by which a distant job learns which keys exist, and so misses without asking."""

from msgspec import Struct

from compile_cache.protocol.names import Seconds

PREFIX_BYTES = 4
# A namespace with more entries, counting those that it reads through to, has no directory.
MAX_KEYS = 50_000


class DirectoryRequest(Struct):
    """POST directory, answered by `Directory`."""

    # Only the keys that were stored this recently are wanted.
    within_seconds: Seconds | None = None


class Directory(Struct):
    # Each key's prefix, back to back. None if there are too many.
    prefixes: bytes | None


def prefix_of(key: str) -> bytes:
    return bytes.fromhex(key[: 2 * PREFIX_BYTES])
