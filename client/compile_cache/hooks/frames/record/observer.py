"""Reports each function of the user's that starts, and each file that is opened, in one thread."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from types import CodeType, FrameType
from typing import Any, Protocol

from compile_cache.core import pace
from compile_cache.core.timers import stock_clock, timers
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.keys.ownership import is_fixed_module

_TOOL = "torch-compile-cache"
# sys.monitoring does not reserve these ids for debuggers, profilers and the like.
_FREE_TOOL_IDS = (4, 3)


class Listener(Protocol):
    def started(self, frame: FrameType) -> None: ...

    def opened(self, frame: FrameType) -> None: ...


class _Thread(threading.local):
    listener: Listener | None = None
    traced_since = 0.0


_thread = _Thread()
# These modules are not the user's. They are kept in a set, since every call checks it.
_fixed: set[str] = set()


def is_users(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    if type(name) is not str:  # Dynamo evaluates sources in globals that have no name
        return frame.f_code.co_name != "<module>"
    if is_fixed_module(name) or name.startswith("namedtuple_"):
        _fixed.add(name)
    return name not in _fixed


def _tell(event: str, frame: FrameType) -> None:
    if listener := _thread.listener:
        _thread.listener = None  # it may itself start the user's code
        try:
            getattr(listener, event)(frame)
        finally:
            _thread.listener = listener


def _on_call(frame: FrameType, event: str, argument: Any) -> None:
    if frame.f_globals.get("__name__") not in _fixed and event == "call" and is_users(frame):
        _tell("started", frame)


def _on_start(code: CodeType, offset: int) -> Any:
    if not is_users(frame := sys._getframe(1)):
        return sys.monitoring.DISABLE  # type: ignore[attr-defined,unused-ignore]
    return _tell("started", frame)


class _Opening:
    """Is compared with an audited event's name only if that name is "open"."""

    def __hash__(self) -> int:
        return hash("open")

    def __eq__(self, event: object, thread: _Thread = _thread) -> bool:  # globals go first at exit
        if thread.listener and event == "open":
            _tell("opened", sys._getframe(1))
        return False


@functools.cache
def _audit_opening() -> None:
    """Adds the audit hook, but only once a frame is traced, since it can never be removed."""
    # Python audits every id() too. A dictionary's `get` turns those away without running Python.
    listeners: Any = {_Opening(): None}
    sys.addaudithook(listeners.get)


def _monitor() -> Callable[[], None] | None:
    monitoring: Any = getattr(sys, "monitoring", None)
    free = [tool for tool in _FREE_TOOL_IDS if monitoring and not monitoring.get_tool(tool)]
    if not free:
        return None
    tool, events = free[0], (monitoring.events.PY_START, monitoring.events.PY_RESUME)
    monitoring.use_tool_id(tool, _TOOL)
    for event in events:
        monitoring.register_callback(tool, event, _on_start)
    monitoring.set_events(tool, sum(events))

    def stop() -> None:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)

    return stop


@functools.cache
def _share_of_tracing(put: Callable[[Any], None]) -> float:
    """Measures how much of Python's time goes on our trace function while it is set."""

    def share() -> float:
        plain = pace.time_yardstick(runs=1)
        put(_on_call)
        try:
            return 1 - plain / pace.time_yardstick(runs=1)
        finally:
            put(None)

    # The two take turns, as a CPU's pace can change between any two runs.
    return max(0.0, median(share() for _ in range(15)))


def _set_trace_function(put: Callable[[Any], None]) -> None:
    _thread.traced_since = stock_clock()
    put(_on_call)


def _remove_trace_function(put: Callable[[Any], None]) -> None:
    put(None)
    timers.added_seconds += (stock_clock() - _thread.traced_since) * _share_of_tracing(put)


def _trace() -> Callable[[], None]:
    """Falls back on sys.settrace, which is called less often, or else on sys.setprofile."""
    for get, put in ((sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile)):
        if get() is None:
            _share_of_tracing(put)
            _set_trace_function(put)
            return functools.partial(_stop_tracing, get, put)
    raise frame_bypass(Refusal.NO_TRACE_FUNCTION)


def _stop_tracing(get: Callable[[], Any], put: Callable[[Any], None]) -> None:
    if get() is not _on_call:  # Python drops it at a RecursionError, and a debugger replaces it
        raise frame_bypass(Refusal.PARTLY_WATCHED)
    _remove_trace_function(put)


def start(listener: Listener) -> Callable[[], None]:
    """Starts listening, and returns the call to stop. Both raise Bypass if events may be lost."""
    _audit_opening()
    outer = _thread.listener
    is_on = sys.gettrace() is _on_call or sys.getprofile() is _on_call
    stop_events = None if is_on else _monitor() or _trace()
    _thread.listener = listener

    def stop() -> None:
        _thread.listener = outer
        if stop_events:
            stop_events()

    return stop


@contextmanager
def paused() -> Iterator[None]:
    """Pauses the listener. A trace function is removed meanwhile, since it slows all code down."""
    listener, _thread.listener = _thread.listener, None
    ways = ((sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile))
    ours = [(get, put) for get, put in ways if get() is _on_call]
    for _, put in ours:
        _remove_trace_function(put)
    try:
        yield
    finally:
        for get, put in ours:
            if get() is None:
                _set_trace_function(put)
        _thread.listener = listener
