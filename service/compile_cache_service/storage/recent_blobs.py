"""Holds the small blobs that lookups have just read, since a job's ranks ask for the same ones."""

import time
from collections.abc import Callable, Sequence

from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of

SECONDS, MAX_BYTES = 1.0, 16 * MIB


class RecentBlobs:
    """Drops all of them together, after which the tiers behind learn again what is in use."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}
        self._until, self._room = 0.0, 0

    def read(
        self, names: Sequence[str], read: Callable[[Sequence[str]], list[bytes | None]]
    ) -> list[bytes | None]:
        """May give what has just been deleted, so the index must name each blob."""
        if (now := time.monotonic()) > self._until:
            self._contents, self._until, self._room = {}, now + SECONDS, MAX_BYTES
        found = {name: self._contents.get(name) for name in names}
        absent = [name for name, content in found.items() if content is None]
        for name, content in zip(absent, read(absent), strict=True):
            found[name] = content
            if content and len(content) <= self._room and name.endswith(digest_of(content)):
                self._room -= len(content)
                self._contents[name] = content
        return [found[name] for name in names]
