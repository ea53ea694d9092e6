"""What a function reads beyond its arguments: globals, closure, imports and the environment."""

import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from compile_cache.keys.bytecode import Read, Reading
from compile_cache.keys.ownership import cell_values, is_fixed_module

_UNBOUND = "<unbound>"
# Logging to a list does not make the list's contents an input.
_WRITE_ONLY: dict[type, tuple[str, ...]] = {
    list: ("append", "extend", "clear"),
    set: ("add", "clear"),
}


class Unfingerprintable(Exception):
    """A value whose effect on a compile no digest can capture. The message describes it."""


class Unknown:
    """Stands for something read that cannot be known; fingerprinting it fails."""

    def __init__(self, description: str) -> None:
        self.description = description


def values_read(function: types.FunctionType, reading: Reading) -> Iterator[Any]:
    closure = cell_values(function)
    builtins = function.__builtins__  # type: ignore[attr-defined]
    for read in reading.reads:
        if read.is_global:
            value = function.__globals__.get(read.name, builtins.get(read.name, _UNBOUND))
        else:
            value = closure.get(read.name, _UNBOUND)
        yield _follow(value, read)
    for level, name in reading.imports:
        package = function.__globals__.get("__package__")
        absolute = importlib.util.resolve_name("." * level + name, package)
        yield _imported(absolute, reading.names)


def _follow(value: Any, read: Read) -> Any:
    """Narrows a module to the attribute that is read of it."""
    attributes = list(read.attributes)
    while attributes and isinstance(value, types.ModuleType):
        value = getattr(value, attributes.pop(0), _UNBOUND)
    if value is os.getenv or (value is os.environ and attributes in ([], ["get"])):
        if read.argument is None:
            return Unknown("the environment, by a name that is not a constant")
        return "environment", read.argument, os.environ.get(read.argument)
    if attributes and attributes[0] in _WRITE_ONLY.get(type(value), ()):
        return "written to"
    return value


def _imported(name: str, mentioned: tuple[str, ...]) -> Any:
    """What a function can take from a module that it imports as it runs."""
    if is_fixed_module(name) and name.partition(".")[0] not in sys.stdlib_module_names:
        return name
    if name not in sys.modules:
        return Unknown(f"the module {name}, which it imports as it runs")
    found = {}
    # `import a.b` binds `a`.
    pending = [sys.modules[name], sys.modules[name.partition(".")[0]]]
    seen = set()
    while pending:
        if (module := pending.pop()) in seen:
            continue
        seen.add(module)
        for attribute in mentioned:
            value = vars(module).get(attribute, _UNBOUND)
            if isinstance(value, types.ModuleType) and not is_fixed_module(value.__name__):
                pending.append(value)
            elif value is not _UNBOUND:
                found[module.__name__, attribute] = value
    return found
