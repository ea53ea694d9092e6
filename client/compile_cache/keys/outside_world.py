"""Finds what a function reads beyond its arguments: globals, closure, imports and environment."""

import importlib.util
import logging
import os
import re
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from compile_cache.keys.bytecode import Read, Reading
from compile_cache.keys.ownership import (
    attribute_at,
    cell_values,
    is_fixed_module,
    is_found_by_name,
    is_torch_module,
    own_attributes,
)
from compile_cache.keys.purity import is_pure

_UNBOUND = "<unbound>"
# Logging to a list does not make the list's contents an input.
_WRITE_ONLY: dict[type, tuple[str, ...]] = {
    list: ("append", "extend", "clear"),
    set: ("add", "clear"),
}
# Log levels are keyed only for code that calls these, so that a job may change what it logs.
_ASKS_LOG_LEVEL = frozenset({"isEnabledFor", "getEffectiveLevel"})
_GETTER = re.compile(r"_?(get|is_|are_|current_)\w+|\w+_enabled")
# Asking these may start a GPU's driver, and the key has the GPU already.
_DEVICE_MODULES = ("torch.cuda", "torch.xpu", "torch.mps", "torch.mtia", "torch.accelerator")


class Unknown:
    """Stands for something read that cannot be known; fingerprinting it fails."""

    def __init__(self, description: str) -> None:
        self.description = description


class HeldSet(NamedTuple):
    """Wraps a set whose order counts only if some code iterates over an attribute of this name."""

    items: Any
    attribute: str = ""


def values_read(
    function: types.FunctionType, reading: Reading, *, asks_getters: bool
) -> Iterator[Any]:
    closure = cell_values(function)
    builtins = attribute_at(function, "__builtins__")
    for read in reading.reads:
        if read.is_global:
            value = function.__globals__.get(read.name, builtins.get(read.name, _UNBOUND))
        else:
            value = closure.get(read.name, _UNBOUND)  # or a variable of its own, in a nested scope
        yield _follow(value, read, asks_getters=asks_getters)
    if not _ASKS_LOG_LEVEL.isdisjoint(reading.names):
        yield _log_levels()
    for statement in reading.imports:
        package = function.__globals__.get("__package__")
        name = importlib.util.resolve_name("." * statement.level + statement.module, package)
        yield _imported(name, statement.taken, reading.names)


def _follow(value: Any, read: Read, *, asks_getters: bool) -> Any:
    """Narrows `config.model.scale` to the scale, so that the rest of the config may differ."""
    attributes = list(read.attributes)
    while attributes and _gives_plainly(value, attributes[0]):
        value = getattr(value, attributes.pop(0), _UNBOUND)
    if read.is_compared_with_none and not attributes:
        return "is None", value is None, value is _UNBOUND
    if value is os.getenv or (value is os.environ and attributes in ([], ["get"])):
        if read.argument is None:
            return Unknown("the environment, by a name that is not a constant")
        return "environment", read.argument, os.environ.get(read.argument)
    if value is importlib.util.find_spec and read.argument and "." not in read.argument:
        return "installed", read.argument, _is_installed(read.argument)
    if attributes and attributes[0] in _WRITE_ONLY.get(type(value), ()):
        return "written to"
    if type(value) in (set, frozenset) and read.is_searched and not attributes:
        return HeldSet(value)
    if asks_getters and read.is_called_without_arguments and not attributes and _is_getter(value):
        with suppress(Exception):  # then the function does not call it either
            return value, value()
    return value


def _is_getter(value: Any) -> bool:
    """Tells whether the function reports a library's state, like torch.get_num_interop_threads."""
    if type(value) not in (types.FunctionType, types.BuiltinFunctionType):
        return False
    module = str(value.__module__)
    return (
        is_fixed_module(module)
        and is_pure(module, value.__name__)
        and bool(_GETTER.fullmatch(value.__name__))
        and not module.startswith(_DEVICE_MODULES)
    )


def _log_levels() -> dict[str, int]:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    levels = {name: getattr(loggers[name], "level", 0) for name in sorted(loggers)}
    return {name: level for name, level in levels.items() if level and not is_torch_module(name)}


def _gives_plainly(value: Any, attribute: str) -> bool:
    """Tells whether the attribute can be read without running any of the user's code."""
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return True
    if issubclass(kind, type):
        return is_found_by_name(value) and not callable(getattr(value, attribute, None))
    return (
        not isinstance(kind.__getattribute__, types.FunctionType)
        and attribute in own_attributes(value)
        and not hasattr(type(getattr(kind, attribute, None)), "__set__")
    )


def _is_installed(package: str) -> bool:
    if package in sys.modules:
        return sys.modules[package] is not None
    return importlib.util.find_spec(package) is not None


def _imported(name: str, taken: tuple[str, ...], mentioned: tuple[str, ...]) -> Any:
    """Returns what a function can read from a module that it imports as it runs."""
    package = name.partition(".")[0]
    # Triton is keyed by its version, whether or not the job has imported it yet.
    if package == "triton" or not _is_installed(package):
        return "installed", name, _is_installed(package)
    module = sys.modules.get(name)
    if module is None or not all(hasattr(module, attribute) for attribute in taken):
        return Unknown(f"the module {name}, which it imports as it runs")
    found = {}
    # `import a.b` binds `a`.
    pending = [module] if taken else [module, sys.modules[package]]
    seen = set()
    while pending:
        if (module := pending.pop()) in seen:
            continue
        seen.add(module)
        # NumPy warns of names such as `str`, which the code may mention for another reason.
        for attribute in (it for it in mentioned if package != "numpy" or it in vars(module)):
            value = getattr(module, attribute, _UNBOUND)
            if isinstance(value, types.ModuleType):
                pending.append(value)
            elif value is not _UNBOUND:
                found[module.__name__, attribute] = value
    return found
