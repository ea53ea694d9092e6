"""Keeps a fault in a hook out of the job.

A wrapper reaches PyTorch's function through a `WrappedCall`, which notes how that call ended. If
the wrapper then raises anything else, the job gets that same ending. If it raises before the call,
the call is made for it.
"""

import signal
import traceback
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from compile_cache.core import faults
from compile_cache.errors import DamagedEntry
from compile_cache.hooks import registry

Function = Callable[..., Any]
E = TypeVar("E", bound=Exception)

_NOT_CALLED, _OVER = object(), object()
_INTENDED = "_compile_cache_intended"


class WrappedCall:
    """Calls PyTorch's function and notes how that ended. A wrapper gets one as `original`."""

    __slots__ = ("__wrapped__", "error", "result")
    __wrapped__: Function
    error: Exception | None
    result: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.result is _OVER:  # the wrapper kept it for later
            return self.__wrapped__(*args, **kwargs)
        self.error = None
        try:
            self.result = result = self.__wrapped__(*args, **kwargs)
        except Exception as error:
            self.error = error
            raise
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


def contained(
    hook: str, original: Function, wrapper: Function, fallback: Function | None = None
) -> Function:
    """Returns a function that calls `wrapper(original, ...)`, and stops the wrapper's faults."""
    withdrawn = registry.withdrawn

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if hook in withdrawn:  # someone may have copied or wrapped it in the meantime
            return original(*args, **kwargs)
        call = WrappedCall()
        call.__wrapped__, call.error, call.result = original, None, _NOT_CALLED
        try:
            try:
                return wrapper(call, *args, **kwargs)
            except Exception as error:
                if error is call.error or not _is_fault(error, (*args, *kwargs.values())):
                    raise
                report(hook, error)
            if call.error is not None:
                raise call.error
            if call.result is not _NOT_CALLED:
                return call.result
        finally:
            call.error, call.result = None, _OVER  # either may hold tensors
        return fallback(original, *args, **kwargs) if fallback else original(*args, **kwargs)

    return hooked


def intended(error: E) -> E:
    """Marks an exception that a wrapper raises for PyTorch to catch."""
    setattr(error, _INTENDED, True)
    return error


def unrecorded(original: Function) -> Function:
    """Returns the bare function, for a call whose result or error must not become the job's."""
    return original.__wrapped__ if isinstance(original, WrappedCall) else original


def substitute(original: Function, function: Function) -> Function:
    """Makes `original` run an equivalent function instead."""
    if not isinstance(original, WrappedCall):
        return function
    original.__wrapped__ = function
    return original


def _is_fault(error: Exception, arguments: Iterable[Any]) -> bool:
    # Damage is found while an entry loads, and is for that entry's lookup to catch.
    if isinstance(error, DamagedEntry) or _INTENDED in vars(error):
        return False
    passed = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    if not passed.isdisjoint(map(_code_of, map(signal.getsignal, signal.valid_signals()))):
        faults.spoil_work_in_progress("a signal interrupted the client")
        return False
    # A callback that PyTorch passed in, such as a benchmark, fails on PyTorch's account.
    return passed.isdisjoint(map(_code_of, arguments))


def _code_of(value: Any) -> Any:
    """Returns a callable's code object, or None, without running any code of the value's."""
    kind = type(value).__name__
    if kind in ("method", "partial"):
        return _code_of(getattr(value, "__func__" if kind == "method" else "func", None))
    return value.__code__ if type(value) is type(_code_of) else None


def report(hook: str, error: Exception) -> None:
    """Turns off the layers that need `hook`. What is being compiled now is not stored."""
    is_first = hook not in registry.broken
    if is_first:
        registry.broken[hook] = faults.HookFault(f"the hook {hook} failed")
    if not registry.is_shortcut(hook):
        faults.spoil_work_in_progress(f"the hook {hook} failed")
    try:
        _release_leases(error)
        if is_first:
            registry.broken[hook] = faults.HookFault(f"the hook {hook} failed with {error!r}")
            faults.announce(hook, error, registry.layers_needing(hook))
    except Exception:  # the stack or the memory may be exhausted
        return


def _release_leases(error: Exception) -> None:
    """Releases the leases of lookups that the fault cut short, as others may wait for them."""
    from compile_cache.core.lookup import Lookup

    for frame, _ in traceback.walk_tb(error.__traceback__.tb_next if error.__traceback__ else None):
        for value in list(frame.f_locals.values()):
            if type(value) is Lookup:
                value.release()
