"""The log of admin actions, which lives in the blob store."""

import logging
import time
from collections.abc import Mapping

import msgspec

from compile_cache.protocol.access import Action
from compile_cache_service.access.caller import Caller
from compile_cache_service.cache.catalog import write_record
from compile_cache_service.storage.backend import Backend

AUDIT = "v1/records/audit/"

log = logging.getLogger(__name__)


def record(
    backend: Backend, caller: Caller, action: str, details: Mapping[str, object] | msgspec.Struct
) -> None:
    """Blocks on the store. With a `namespace` in `details`, that namespace's admins see it too."""
    line = Action(
        time=time.time(),
        actor=caller.name,
        address=caller.address,
        action=action,
        details=msgspec.to_builtins(
            details if isinstance(details, msgspec.Struct) else {**details}
        ),
    )
    log.info("admin action: %s", msgspec.json.encode(line).decode())
    write_record(backend, AUDIT, line.time, line)
