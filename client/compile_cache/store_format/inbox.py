"""What a writer that has no index leaves for any server on the same store.

A server's index knows only what passed through it. So a job announces each blob before it writes
it, which keeps it from collection, and each manifest, which the server then indexes.
"""

import time

from msgspec import Struct, msgpack

from compile_cache.protocol.events import Report
from compile_cache.protocol.names import Digest, Namespace
from compile_cache.store_format import layout

# An uploaded blob waits this long for its manifest.
UPLOAD_GRACE_SECONDS = 3600.0


class Notice(Struct, omit_defaults=True):
    namespace: Namespace = "default"
    # Each blob is about to be written. It maps to the manifests that will then name it.
    uploads: dict[Digest, list[str]] = {}
    # These manifests and records have been written or deleted.
    changed: list[str] = []
    # Older notices were deleted unread, so an index must be rebuilt.
    has_gap: bool = False


class Posted(Struct):
    namespace: Namespace
    report: Report


def as_object(content: Notice | Posted) -> tuple[str, bytes]:
    family = layout.NOTICES if isinstance(content, Notice) else layout.REPORTS
    return layout.new_record_name(family, time.time()), msgpack.encode(content)
