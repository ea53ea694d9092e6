"""Records all that Dynamo reads in a frame, which in torch 2.11 to 2.16 is more than it guards."""

import functools
import importlib.util
import sys
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import compat, patching
from compile_cache.hooks.frames.record import observer, recording
from compile_cache.hooks.frames.record.recording import FoldedCall, Import, current
from compile_cache.hooks.frames.record.variables import is_known

_KEY_READERS = ("getitem_const_raise_exception_if_absent", "maybe_getitem_const", "__contains__")


def install(dynamo: ModuleType) -> None:
    patching.wrap(torch._guards.Source, "make_guard", _make_guard)
    patching.wrap(dynamo.variables.base.VariableTracker, "__init__", _init_variable)
    patching.wrap(dynamo.variables.builder.VariableBuilder, "__call__", _build_variable)
    for name in ("call_obj_hasattr", compat.module_getattr_method()):
        patching.wrap(dynamo.variables.PythonModuleVariable, name, _read_module)
    for name in _KEY_READERS:
        patching.wrap(dynamo.variables.ConstDictVariable, name, _read_key)
    patching.wrap_builtin(dynamo.symbolic_convert, "__import__", _import)


def _make_guard(original: patching.Original, self: Any, fn: Any) -> Any:
    guard = original(self, fn)
    if active := current.recording:
        active.trace.timeline.append(guard)
    return guard


def _init_variable(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if active := current.recording:
        active.trace.variables.append(self)


def _build_variable(original: patching.Original, self: Any, value: Any) -> Any:
    if active := current.recording:
        if self.source not in active.trace.reads:
            active.trace.timeline.append(self.source)
        active.trace.reads[self.source] = value
    return original(self, value)


def _read_module(original: patching.Original, self: Any, tx: Any, name: str) -> Any:
    """Records a module's attribute, on whose presence torch 2.11 to 2.16 put no guard."""
    if active := current.recording:
        active.trace.note_once((self.value, name), FoldedCall(hasattr, (self.value, name), {}))
    return original(self, tx, name)


def _read_key(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Records an absent key, as in os.environ, which torch 2.11 to 2.16 often do not guard."""
    found = None
    try:
        found = original(self, *args, **kwargs)
        return found
    finally:
        if (found is None or found is False) and self.source and (active := current.recording):
            with recording.absorbing(active):
                guards, key = torch._dynamo.guards.GuardBuilder, (*args, *kwargs.values())[-1]
                check = guards.DICT_KEYS_MATCH
                if is_known(key):
                    check = functools.partial(guards.DICT_CONTAINS, key=key.as_python_constant())
                self.source.make_guard(check)  # recorded, and not installed


def _import(
    original: patching.Original,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> Any:
    """Records an import statement, even one that fails, since Dynamo puts no guard on it."""
    if (active := current.recording) is None:
        return original(name, globals, locals, fromlist, level)
    trace, loaded = active.trace, len(sys.modules)
    with recording.absorbing(active):
        package = globals and globals.get("__package__")
        statement = importlib.util.resolve_name("." * level + name, package), tuple(fromlist or ())
        trace.note_once(statement, Import(*statement, len(trace.variables)))
    try:
        with observer.paused():
            return original(name, globals, locals, fromlist, level)
    finally:
        trace.loaded_a_module |= len(sys.modules) != loaded
