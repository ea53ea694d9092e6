"""Hashes Python values and code, so that equal meanings give equal digests in any process.

A function's fingerprint covers its bytecode, its defaults and everything that it reads from its
closure and globals, transitively. What cannot be captured raises Unfingerprintable.
"""

import contextvars
import copyreg
import enum
import functools
import gc
import hashlib
import logging
import os
import sys
import threading
import types
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from compile_cache.errors import Bypass, Unfingerprintable
from compile_cache.keys import libraries, reflection
from compile_cache.keys.bytecode import read_code
from compile_cache.keys.instrumented import code_of
from compile_cache.keys.key import opaque
from compile_cache.keys.outside_world import HeldSet, Unknown, values_read
from compile_cache.keys.ownership import (
    CACHED_FUNCTION,
    cell_values,
    holds_user_code,
    is_fixed_function,
    is_fixed_module,
    is_found_by_name,
    own_attributes,
    user_code_within,
)
from compile_cache.keys.purity import is_pure

# A stand-in returns a simpler value to hash for one that this file cannot, or NotImplemented.
StandIn = Callable[[Any], Any]

MAX_VALUES = 200_000
_BYTES_PER_VALUE = 100
HEAP_TYPE = 1 << 9
_SETS = (set, frozenset)
ATOMS = frozenset({type(None), bool, int, float, complex, str, range, type(...)})
_INERT = (logging.Logger, type(threading.Lock()), type(threading.RLock()), type(NotImplemented))
NATIVE_CALLABLES = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# Python and PyTorch set these on classes, functions and modules without changing their meaning.
_BOOKKEEPING = frozenset(
    "__doc__ __module__ __dict__ __weakref__ __annotations__ __annotate_func__ __slotnames__"
    " __annotations_cache__ __firstlineno__ __static_attributes__ __dataclass_fields__ _abc_impl"
    " __dataclass_params__ __orig_bases__ __parameters__ __dynamo_disable _backward_cls __file__"
    " __builtins__ __cached__ __loader__ __spec__ __path__ __warningregistry__".split()
)


def fingerprint(value: Any, stand_in: StandIn | None = None, *, lenient: bool = False) -> str:
    """Returns the value's digest. With `lenient`, what cannot be captured counts by its type."""
    try:
        return _Encoder(stand_in, lenient).whole_digest(value)
    except RecursionError:
        raise Unfingerprintable("a value that is nested too deeply") from None


def _attributes(value: Any) -> list[tuple[str, Any]]:
    items = [
        (name, HeldSet(held, name) if type(held) in _SETS else held)
        for name, held in list(own_attributes(value).items())
        if name not in _BOOKKEEPING
    ]
    return sorted(items, key=lambda item: str(item[0]))


def _remembered(cached: Any) -> list[Any]:
    """Returns the contents of an lru_cache, which may reflect state that has changed since."""
    # A bounded cache shows its entries one by one, beside a dictionary of opaque links to them.
    return [
        held
        for held in gc.get_referents(cached)
        if held is not vars(cached) and "_lru_list_elem" not in _kind_held(held)
    ]


def _kind_held(value: Any) -> str:
    return type(next(iter(value.values()), None)).__name__ if type(value) is dict else ""


def _is_written_in_python(kind: type) -> bool:
    """Tells whether attributes show all of an instance's state, which is untrue of C classes."""
    has_native_constructor = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    shows_state = kind.__dictoffset__ != 0 or "__slots__" in vars(kind)
    return bool(kind.__flags__ & HEAP_TYPE) and shows_state and not has_native_constructor


@functools.cache
def _file_digest(path: str) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _native_origin(module: Any) -> Any:
    """Identifies a compiled extension module by the digest of its file."""
    if is_fixed_module(module):
        return _fixed_name(module, "")
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or file.endswith(".py"):
        raise Unfingerprintable(f"compiled code in {module}")
    return _file_digest(file)


def _fixed_name(module: str, name: str) -> tuple[str, str, str]:
    if not is_pure(module, name):
        raise Unfingerprintable(f"{module}.{name}".rstrip(".") + ", whose result can change")
    return module, name, libraries.version_of(module.partition(".")[0])


def _if_vouched_for(value: Any, package: str) -> tuple[Any, ...]:
    """Describes a vouched-for library's value by the library's files and what it was given."""
    if not libraries.is_vouched_for(package):
        return ()
    kind, library = type(value), libraries.identity_of(package)
    if kind is types.FunctionType:
        handed = value.__defaults__, value.__kwdefaults__, *cell_values(value).values()
        return "vouched", library, read_code(code_of(value)).meaning, handed
    if issubclass(kind, type):
        added = [
            (name, held)
            for name, held in _attributes(value)
            if any(libraries.package_of(code) != package for code in user_code_within(held))
        ]
        return "vouched", library, value.__module__, value.__qualname__, value.__bases__, added
    return ("vouched", library, value.__name__) if issubclass(kind, types.ModuleType) else ()


class _Encoder:
    def __init__(self, stand_in: StandIn | None, lenient: bool) -> None:
        self._stand_in = stand_in
        self._lenient = lenient
        self._tokens: list[str] = []
        # This maps each value met before to its token. It holds the value, so its id is not reused.
        self._seen: ChainMap[int, tuple[str, Any]] = ChainMap()
        self._count = 0
        self._budget = MAX_VALUES
        # The code or objects of these packages lead to the present value, outermost first.
        self._packages: list[str] = []
        self._is_searching = False
        self._walked: set[str] = set()
        self._mentioned: set[str] = set()
        self._own_code: list[Any] = []
        self._classes: list[type] = []
        # This lists each attribute that holds a set, with the order of that set.
        self._orders: list[tuple[str, list[str]]] = []

    def whole_digest(self, value: Any) -> str:
        digest = self.digest(value)
        orders = [order for attribute, order in self._orders if attribute in self._walked]
        facts = list(reflection.facts(self._mentioned, self._own_code, self._classes))
        more = [*orders, self.digest(facts)] if facts else orders
        return opaque(f"{digest} {more}") if more else digest

    def digest(self, value: Any) -> str:
        outer = self._tokens, self._seen, self._count
        self._tokens, self._seen = [], self._seen.new_child()
        try:
            self._add(value)
            return opaque("\0".join(self._tokens))
        finally:
            self._tokens, self._seen, self._count = outer

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS:
            self._tokens.append(repr(value))
        elif kind is tuple:
            self._add_all("(", value)
        elif seen := self._seen.get(id(value)):
            self._tokens.append(seen[0])
        else:
            self._add_new(value)

    def _add_new(self, value: Any) -> None:
        package = libraries.package_of(value)
        self._packages += [package] * bool(package)
        try:
            self._add_described(value, package)
        finally:
            if package:
                self._packages.pop()

    def _add_described(self, value: Any, package: str) -> None:
        contents: tuple[Any, ...]
        try:
            simpler = self._stand_in(value) if self._stand_in else NotImplemented
            if type(simpler) is str:  # a name, which means the same whether or not it is shared
                self._seen[id(value)] = f"={simpler!r}", value
                self._add(value)
                return
            is_known = simpler is not NotImplemented
            contents = ("as", simpler) if is_known else _if_vouched_for(value, package)
            contents = contents or self._contents(self._within_budget(value))
        except (Bypass, RecursionError):
            raise
        except Exception as error:  # an object may refuse to be looked at
            is_vouched_for = self._packages and libraries.is_vouched_for(self._packages[-1])
            if not (self._lenient or is_vouched_for):
                raise self._refusal(value, error) from None
            contents = ("unknown", type(value).__qualname__)
        self._count += 1
        self._seen[id(value)] = f"@{self._count}", value
        self._add_all("<", contents)

    def _refusal(self, value: Any, error: Exception) -> Unfingerprintable:
        if not isinstance(error, Unfingerprintable):
            error = Unfingerprintable(f"a {type(value).__module__}.{type(value).__qualname__}")
        named = [name for name in self._packages if libraries.is_library(name)]
        error.library = error.library or (named[-1] if named else "")
        return error

    def _within_budget(self, value: Any) -> Any:
        """Stops at a global that turns out to hold a whole dataset, before reading it."""
        if issubclass(type(value), bytes | bytearray):
            cost = len(value) // _BYTES_PER_VALUE
        elif issubclass(type(value), list | dict | set | frozenset):
            cost = len(value)
        elif type(value).__module__ == "numpy":
            cost = getattr(value, "nbytes", 0) // _BYTES_PER_VALUE
        else:
            cost = 0
        if cost >= self._budget:
            raise Unfingerprintable("more data than a key may read")
        self._budget -= cost + 1
        return value

    def _add_all(self, opening: str, values: Iterable[Any]) -> None:
        self._tokens.append(opening)
        for value in values:
            self._add(value)
        self._tokens.append(")")

    def _contents(self, value: Any) -> tuple[Any, ...]:
        """Returns a tag, followed by the values that make up `value`."""
        kind = type(value)
        if kind is list:
            return "list", *value
        if kind in (dict, types.MappingProxyType):
            return "dict", *value.items()
        if kind in (*_SETS, weakref.WeakSet, HeldSet):
            return "set", *self._members(value)
        if kind in (bytes, bytearray):
            return "bytes", opaque(bytes(value))
        if kind is slice:
            return "slice", value.start, value.stop, value.step
        if kind is types.FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, types.ModuleType):
            return self._module(value)
        if issubclass(kind, NATIVE_CALLABLES):
            return self._native_callable(value)
        return self._wrapper(value) or self._instance(value)

    def _members(self, value: Any) -> list[str]:
        """Returns a set's digests, in its own order if the user's code may iterate over it."""
        is_held = type(value) is HeldSet
        is_walked = bool(self._packages) and not (self._lenient or self._is_searching)
        outer, self._is_searching = (
            self._is_searching,
            self._is_searching or (is_held and not value.attribute),
        )
        try:
            members = list(map(self.digest, value.items if is_held else value))
        finally:
            self._is_searching = outer
        if is_walked:
            if not is_held:
                return members
            self._orders.append((value.attribute, members))
        return sorted(members)

    def _function(self, function: types.FunctionType) -> tuple[Any, ...]:
        code = code_of(function)
        defaults = function.__defaults__, function.__kwdefaults__
        if not is_fixed_function(function):
            reading = read_code(code, has_defaults=bool(function.__defaults__))
            self._walked |= reading.walked
            if not self._lenient:
                self._mentioned.update(reading.names)
                self._own_code.append(function)
            read = values_read(function, reading, asks_getters=not self._lenient)
            return "function", reading.meaning, defaults, _attributes(function), *read
        if is_found_by_name(function):
            return "fixed", _fixed_name(function.__module__, function.__qualname__)
        # This is a wrapper or closure of the toolchain's, around what may be the user's code.
        name = _fixed_name(function.__globals__["__name__"], code.co_name)
        return "closure", name, code.co_firstlineno, defaults, *cell_values(function).values()

    def _class(self, kind: type) -> tuple[Any, ...]:
        self._classes.append(kind)
        native = not kind.__flags__ & HEAP_TYPE or type(kind).__name__ == "pybind11_type"
        if is_found_by_name(kind) or (native and is_fixed_module(kind.__module__)):
            return "fixed", _fixed_name(kind.__module__, kind.__qualname__)
        if native and not any(isinstance(v, types.FunctionType) for v in vars(kind).values()):
            return "native", kind.__qualname__, _native_origin(kind.__module__)
        self._own_code.append(kind)
        # The name counts too, since entries pickle a class by its name.
        name = kind.__module__, kind.__qualname__
        return "class", name, type(kind), kind.__bases__, *_attributes(kind)

    def _module(self, module: types.ModuleType) -> tuple[Any, ...]:
        if is_fixed_module(module.__name__):
            return "fixed", _fixed_name(module.__name__, "")
        return "module", *_attributes(module)

    def _native_callable(self, function: Any) -> tuple[Any, ...]:
        owner = getattr(function, "__self__", None)
        if isinstance(function, types.BuiltinFunctionType) and function.__module__:
            if is_fixed_module(function.__module__):
                return "fixed", _fixed_name(function.__module__, function.__name__)
            return "native", function.__name__, _native_origin(function.__module__)
        return "method", function.__name__, getattr(function, "__objclass__", None), owner

    def _wrapper(self, value: Any) -> tuple[Any, ...] | None:
        """Unwraps the standard library's holders of values, which pickle refuses or misreads."""
        kind = type(value)
        if kind is Unknown:
            raise Unfingerprintable(value.description)
        if value is os.environ:
            raise Unfingerprintable("the whole environment")
        if issubclass(kind, _INERT) or kind is object or value is sys.stdout or value is sys.stderr:
            return ("inert",)
        if kind is types.MethodType:
            return "bound", value.__func__, value.__self__
        if kind in (staticmethod, classmethod):
            return kind.__name__, value.__func__
        if kind is property:
            return "property", value.fget, value.fset, value.fdel
        if kind is CACHED_FUNCTION:
            # The toolchain's caches fill as it compiles, and follow from the rest of the key.
            is_read = not self._lenient and holds_user_code(value)
            return "cached", value.__wrapped__, _remembered(value) if is_read else ()
        if kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
            return "weak", *value.items()
        if issubclass(kind, weakref.ref):
            return "weak", value()
        if issubclass(kind, threading.local):
            return "local", kind, *sorted(vars(value).items())
        if kind is contextvars.ContextVar:
            try:
                return "context", value.get()
            except LookupError:
                return ("context",)
        if kind.__module__ in ("typing", "types") and hasattr(value, "__args__"):
            return "annotation", getattr(value, "__origin__", None), value.__args__
        if issubclass(kind, enum.Enum):
            return "enum", kind, value.name, value.value
        return None

    def _instance(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        slots = [
            (name, getattr(value, name, None))
            for name in copyreg._slotnames(kind)  # type: ignore[attr-defined]
        ]
        # The state is read directly, because a user's __getstate__ may leave some out.
        state = "instance", kind, slots, *_attributes(value)
        for base in (tuple, list, set, frozenset):
            if issubclass(kind, base):
                return *state, base(value)
        if issubclass(kind, dict):
            return *state, getattr(value, "default_factory", None), *value.items()
        if all(map(_is_written_in_python, kind.__mro__[:-1])):
            return state
        return *state, self._native_state(value)

    def _native_state(self, value: Any) -> Any:
        kind = type(value)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            raise Unfingerprintable(f"a {kind.__module__}.{kind.__qualname__}") from None
        if isinstance(reduced, str):
            return reduced
        # These are the arguments and the state, and then the items of a sequence or a mapping.
        return reduced[1:3], *(list(items or ()) for items in reduced[3:5])
