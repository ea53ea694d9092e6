"""Faults in the client's own hooks: what they spoil, and how they are told."""

import sys
import time
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from compile_cache.errors import Bypass

if TYPE_CHECKING:
    from compile_cache.session import Session

KIND = "hook"

# Replaced at each fault. A lookup that began under another value may lack part of its record.
latest: object = None
_latest_reason = ""
# Each hook, its warning and its traceback, until there is a session to count it.
unreported: list[tuple[str, str, str]] = []


class HookFault(Exception):
    """A hook failed as it ran. Only text is kept, since a traceback holds the job's tensors."""


def spoil_work_in_progress(reason: str) -> None:
    global latest, _latest_reason
    latest, _latest_reason = object(), reason


def check_none_since(mark: object) -> None:
    if latest is not mark:
        raise Bypass(f"{_latest_reason} meanwhile", "See the job's warning, and report it.")


def announce(hook: str, error: Exception, layers_off: Sequence[str]) -> None:
    consequence = f", so these layers are off: {', '.join(layers_off)}" if layers_off else ""
    message = f"the hook {hook} failed with {error!r}{consequence}"
    unreported.append((hook, message, "".join(traceback.format_exception(error))))
    # A process that never compiles has no session, and loses nothing.
    if (module := sys.modules.get("compile_cache.session")) and (session := module.started()):
        report_to(session)


def report_to(session: "Session") -> None:
    from compile_cache.log import logger, warn_once
    from compile_cache.protocol.events import Event
    from compile_cache.protocol.limits import MAX_TEXT_LENGTH
    from compile_cache.settings import as_label

    while unreported:
        hook, message, details = unreported.pop(0)
        warn_once("client", f"{message}. The job compiles as usual.")
        logger.debug("%s", details)
        reason = as_label(" ".join(message.split()), MAX_TEXT_LENGTH)
        session.record(
            Event(outcome="error", kind=KIND, time=time.time(), function=hook, reason=reason)
        )
