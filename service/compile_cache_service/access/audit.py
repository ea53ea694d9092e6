"""The log of admin actions, which lives in the blob store."""

import logging
import time
from collections.abc import Mapping

import msgspec

from compile_cache.protocol.access import ALL_NAMESPACES, Action, Actions
from compile_cache.store_format import layout
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.secret import holds_token, redact
from compile_cache_service.batching import batched
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.record_io import write_record

AUDIT = "v1/records/audit/"
READ_BATCH = 100

log = logging.getLogger(__name__)


def record(
    backend: Backend,
    caller: Caller,
    action: str,
    details: Mapping[str, object] | msgspec.Struct,
    operation: str = "",
) -> None:
    """Adds an action to the log, and blocks until it is stored.

    If `details` has a `namespace`, the admins of that namespace can see the action too.
    """
    summary = msgspec.json.encode(
        details if isinstance(details, msgspec.Struct) else {**details}
    ).decode()
    if holds_token(summary):
        summary = redact(summary)
    line = Action(
        time=time.time(),
        actor=caller.name,
        address=caller.address,
        action=action,
        details=msgspec.json.decode(summary),
        operation=operation,
    )
    fields = {"audit": msgspec.to_builtins(line)}
    log.info(
        "%s by %s: %s", action, caller.name or caller.address, summary, extra={"fields": fields}
    )
    write_record(backend, AUDIT, line.time, line)


def read(backend: Backend, caller: Caller, limit: int, since: float, cursor: str | None) -> Actions:
    """Returns a page of the actions in namespaces of which the caller is an admin."""
    caller.require_somewhere("admin")
    # Names begin with the time.
    listed = (
        name for name in backend.store.names(AUDIT) if cursor is None or name < AUDIT + cursor
    )
    actions: list[Action] = []
    newest_first = sorted(listed, reverse=True)
    running = set(backend.store.names(layout.PURGING))
    for names in batched(newest_first, READ_BATCH):
        for name, content in zip(names, backend.store.read_many(names), strict=True):
            try:
                action = msgspec.msgpack.decode(content or b"", type=Action)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("the admin log's %s cannot be read: %s", name, error)
                continue
            if action.time < since:
                return Actions(actions)
            if action.operation:
                action = msgspec.structs.replace(action, finished=action.operation not in running)
            if caller.manages(_namespaces_of(action)):
                actions.append(action)
            if len(actions) == limit:
                return Actions(actions, name.removeprefix(AUDIT))
    return Actions(actions)


def _namespaces_of(action: Action) -> list[str]:
    if isinstance(grants := action.details.get("grants"), dict):
        return list(grants)
    return [str(action.details.get("namespace") or ALL_NAMESPACES).strip().lower()]
