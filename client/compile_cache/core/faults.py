"""Tracks faults in the client's own hooks, reports them, and spoils the lookups under way."""

import traceback
from collections.abc import Callable, Sequence

from compile_cache.errors import Bypass

# Each fault replaces this. A lookup that began under another value may have recorded too little.
latest: object = None
_latest_reason = ""
# Each fault's hook, warning and traceback wait here until there is a session to count it.
unreported: list[tuple[str, str, str]] = []
# Each is called after a fault. A process that never compiles has none, and loses nothing.
listeners: list[Callable[[], object]] = []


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
    for listener in listeners:
        listener()
