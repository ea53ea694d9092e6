"""Bounds the disk that one worker's uploads take while their digests are checked."""

import threading

from compile_cache.protocol.limits import MAX_BLOB_BYTES
from compile_cache_service.errors import TooManyRequests

MAX_SPOOLED_BYTES = 2 * MAX_BLOB_BYTES
RETRY_SECONDS = 5.0


class UploadBudget:
    """Counts bytes as they arrive, so an upload that stalls holds no more than it has sent."""

    def __init__(self, max_bytes: int = MAX_SPOOLED_BYTES) -> None:
        self._max_bytes = max_bytes
        self._sizes: dict[object, int] = {}
        self._lock = threading.Lock()

    def grow(self, upload: object, size: int) -> None:
        with self._lock:
            # One that is refused stops counting at once, so the last one standing always passes.
            self._sizes.pop(upload, None)
            if sum(self._sizes.values()) + size > self._max_bytes:
                raise TooManyRequests(
                    "too much is being uploaded at once; try again", RETRY_SECONDS
                )
            self._sizes[upload] = size

    def release(self, upload: object) -> None:
        with self._lock:
            self._sizes.pop(upload, None)
