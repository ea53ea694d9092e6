"""Describes functions, classes and modules, which Dynamo knows by their addresses alone.

Each gets a name when it is first met, and is described later, which may name others. Two processes
that meet the same things in the same order therefore number them alike.
"""

import builtins
import dataclasses
import enum
import functools
import re
import types
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from compile_cache.hooks import compat
from compile_cache.hooks.frames.check.state import Summariser, without_uuid
from compile_cache.hooks.graph_key import process_groups
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.fingerprint import ATOMS, HEAP_TYPE, NATIVE_CALLABLES, fingerprint
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import (
    attribute_at,
    cell_values,
    holds_user_code,
    is_fixed_function,
    is_fixed_module,
    is_torch_module,
)

_METHODS = (types.FunctionType, staticmethod, classmethod, property)
# Dynamo and Python look these up by themselves, so traced code need not mention them.
IMPLICIT = frozenset(
    "forward backward apply setup_context jvp vjp generate_vmap_rule __call__ _call_impl"
    " _compiled_call_impl __wrapped__ __signature__ __slots__ __dataclass_fields__ _member_map_"
    " __dataclass_params__ _fields _field_defaults __torch_function__ __torch_dispatch__"
    " __hash__ __eq__ __len__ __bool__ __iter__ __getitem__ __contains__ __getattr__".split()
)
_MARKS = ("_dynamo_", "_torchdynamo_", "_is_fsdp", "_fsdp_", "_ddp_")
STATIC_MARK = "_dynamo_static_input_type"
_NOT_MARKS = ("_torchdynamo_wrapper_id", "_torchdynamo_disable_msg", STATIC_MARK)
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# `code_digest` leaves these out.
_CODE_POSITION = ("co_name", "co_qualname", "co_filename", "co_firstlineno", "co_linetable")
# Only by these can traced code ask a mesh or a group where this rank stands in it.
_ASKS_RANK = (
    "rank get_rank get_local_rank get_coordinate _coordinate_on_dim _sym_get_coordinate"
    " _is_current_rank_part_of_mesh _unflatten _create_sub_mesh".split()
)
# Dynamo names a resume function by a counter of this process, and by a line number.
_RESUME_NAME = re.compile(r"(__resume_at_|torch_dynamo_resume_in_\S*_at_)\w+$")
_TRACE_RULES = (
    "is_callable_allowed",
    "is_callable_disallowed",
    "is_nonstrict_trace_callable",
    "is_leaf_function",
    "is_polyfilled_callable",
)


def checksum(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def _constant_meaning(constant: Any) -> Any:
    if isinstance(constant, types.CodeType):
        return code_digest(constant)
    if isinstance(constant, frozenset):  # whose order follows the hash seed
        return sorted(map(repr, constant))
    return constant


_code_digests: dict[int, tuple[str, types.CodeType]] = {}


def code_digest(code: types.CodeType) -> str:
    """Hashes a code object, without its name, file and line numbers."""
    if (known := _code_digests.get(id(code))) is None:
        meaning = (
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags),
            (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
            (code.co_code, getattr(code, "co_exceptiontable", b"")),
            list(map(_constant_meaning, code.co_consts)),
        )
        known = _code_digests[id(code)] = opaque(repr(meaning)), code
    return known[0]


def _is_mentioned(mentions: frozenset[int], name: Any) -> bool:
    return type(name) is str and (
        checksum(name) in mentions
        or name in IMPLICIT
        or (name.startswith(_MARKS) and name not in _NOT_MARKS)
    )


def _is_mark(name: Any, value: Any) -> bool:
    return str(name).startswith(_MARKS) and not issubclass(type(value), torch.nn.Module)


def _is_native_value(kind: type) -> bool:
    """Dynamo may look such a value up in a table with no guard, as torch 2.11 does a ReduceOp."""
    metaclasses = type.mro(type(kind)) if "__eq__" in vars(kind) else ()
    return any(metaclass.__name__ == "pybind11_type" for metaclass in metaclasses)


def _reordering(table: OrderedDict[Any, Any]) -> list[int]:
    """Describes what `move_to_end` did, since Dynamo finds an item by when it was added."""
    added = {id(key): number for number, key in enumerate(dict.keys(table))}
    order = [added[id(key)] for key in OrderedDict.keys(table)]
    return [] if order == sorted(order) else order


def shadowed_builtins(code: types.CodeType, home: Mapping[str, Any]) -> list[str]:
    """Lists the globals whose presence matters, since Dynamo puts no guard on one's absence.

    Those are the ones that hide a builtin, or any at all in code that catches NameError.
    """
    any_name = "NameError" in code.co_names or "globals" in code.co_names
    own = [name for name in code.co_names if name in home and (any_name or name in vars(builtins))]
    nested = [inner for inner in code.co_consts if type(inner) is types.CodeType]
    return own + [name for inner in nested for name in shadowed_builtins(inner, home)]


def without_resume_numbers(name: str) -> str:
    return _RESUME_NAME.sub(r"\1", name)


def is_path(module_name: Any) -> bool:
    return type(module_name) is str and "/" in module_name


def has_identity(value: Any) -> bool:
    return type(value) is types.FunctionType or issubclass(type(value), type | types.ModuleType)


def title(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return f"the module {value.__name__}"
    noun = "the class" if isinstance(value, type) else "the function"
    return f"{noun} {value.__qualname__}"


def _position(code: types.CodeType) -> str:
    """Returns the file and line, since a patch is often a lambda, whose name would not find it."""
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}"


def hook_counts(module: Any) -> list[int]:
    """Dynamo looks at these tables, and by default guards none that is empty."""
    own = object.__getattribute__(module, "__dict__")
    return [len(held) for name, held in own.items() if name in _MODULE_HOOKS]


class Identities:
    """Numbers the functions, classes and modules that a frame meets, and describes each once."""

    def __init__(self, mentions: Iterable[int], symbolic: Iterable[str], gpu: int | None) -> None:
        self.gpu = gpu
        self.met: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._described = 0
        self._scopes: dict[int, int] = {}
        # This says that something described so far differs between ranks.
        self.met_rank = False
        self._describer = Describer(before_tracing=True, gpu=gpu)
        self.is_mentioned = functools.cache(functools.partial(_is_mentioned, frozenset(mentions)))
        self.state = Summariser(self.is_mentioned, frozenset(symbolic), gpu)
        self._code_position = list(filter(self.is_mentioned, _CODE_POSITION))
        rules = torch._dynamo.trace_rules
        self._rules = [getattr(rules, name) for name in _TRACE_RULES if hasattr(rules, name)]

    def number_of(self, value: Any) -> int | None:
        return self._numbers.get(id(value))

    def meet(self, value: Any) -> int:
        if (number := self._numbers.get(id(value))) is None:
            number = self._numbers[id(value)] = len(self.met)
            self.met.append(value)
        return number

    def describe_new(self) -> Iterator[tuple[str, Any]]:
        while self._described < len(self.met):
            value = self.met[self._described]
            self._described += 1
            if isinstance(value, type):
                yield title(value), self._class(value)
                if attributes := self.state.of_class(value):
                    yield value.__qualname__, attributes
            elif isinstance(value, types.ModuleType):
                yield title(value), self._module_name(value.__name__)
            elif isinstance(value, types.FunctionType):
                yield f"{title(value)} ({_position(value.__code__)})", self._function(value)

    def shallow(self, value: Any) -> Any:
        """Says what `value` is, without the state that Dynamo would reach through a source."""
        kind = type(value)
        if kind in ATOMS:
            return kind.__name__
        if has_identity(value):
            return self.meet(value)
        if kind is types.MethodType:
            return "bound", self.shallow(value.__func__), self.meet(type(value.__self__))
        if kind in (staticmethod, classmethod):
            return kind.__name__, self.shallow(value.__func__)
        if kind is property:
            return "property", *map(self.shallow, (value.fget, value.fset, value.fdel))
        if issubclass(kind, NATIVE_CALLABLES):
            return self._native(value)
        if kind is types.CodeType:
            return self._code(value)
        if process_groups.is_mesh_or_group(kind):
            return self._mesh_or_group(value)
        if _is_native_value(kind):
            return "a", self.meet(kind), self.deep(value, lenient=True)
        if issubclass(kind, OrderedDict) and dict.__len__(value) > 1:
            return "a", self.meet(kind), self._own_attributes(value), _reordering(value)
        return "a", self.meet(kind), self._own_attributes(value)

    def brief(self, value: Any) -> Any:
        return repr(value) if type(value) in ATOMS else self.shallow(value)

    def deep(self, value: Any, *, lenient: bool = False) -> Any:
        """Describes the whole value, but only names the functions, classes and modules in it."""
        if type(value) in ATOMS or has_identity(value):
            return self.brief(value)
        return fingerprint(value, self._stand_in, lenient=lenient)

    def surroundings(self, value: Any) -> Any:
        """Describes what Dynamo reads straight from an object that it has no source for."""
        if isinstance(value, types.FunctionType):
            value = value.__defaults__, value.__kwdefaults__, cell_values(value)
        elif isinstance(value, types.ModuleType):
            value = self.mentioned_in(vars(value), without_modules=True)
        return self.deep(value, lenient=True)

    def mentioned_in(
        self, namespace: Mapping[Any, Any], *, without_modules: bool = False
    ) -> dict[str, Any]:
        names = sorted(filter(self.is_mentioned, list(namespace)))
        found = {name: namespace[name] for name in names}
        if without_modules:  # a package gains those as the process imports them
            return {k: v for k, v in found.items() if not issubclass(type(v), types.ModuleType)}
        return found

    def _is_public(self, name: str) -> bool:
        return not name.startswith("_") and self.is_mentioned(name)

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind in (set, frozenset):  # whose own order follows addresses, as the numbers must not
            for member in sorted(filter(has_identity, value), key=title):
                self.meet(member)
        if has_identity(value) or issubclass(kind, (*NATIVE_CALLABLES, types.CodeType)):
            owner = getattr(value, "__self__", None) if kind is types.BuiltinMethodType else None
            return self.shallow(value), None if has_identity(owner) else owner
        if issubclass(kind, torch.Tensor):  # only ever a graph's input, which has a source
            return (self.meet(kind),)
        if process_groups.is_mesh_or_group(kind):
            return self._mesh_or_group(value)
        if issubclass(kind, torch.Stream):
            return value.device, value.stream_id
        if issubclass(kind, enum.Enum):
            own = {name: held for name, held in vars(value).items() if name != "_inverted_"}
            return self.meet(kind), own
        if kind in (torch.finfo, torch.iinfo) or kind.__name__.endswith("DeviceProperties"):
            return [(name, getattr(value, name)) for name in dir(kind) if self._is_public(name)]
        if kind is dataclasses.Field:
            return value.name, value.default, value.default_factory, value.init, value.kw_only
        return self._describer.stand_in(value)

    def _module_name(self, name: Any) -> Any:
        """Leaves out the folder of a plug-in that is named by its path, unless code can see it."""
        is_hidden = is_path(name) and not self.is_mentioned("__module__")
        return name.rpartition("/")[2] if is_hidden else name

    def _mesh_or_group(self, value: Any) -> Any:
        with_rank = any(map(self.is_mentioned, _ASKS_RANK))
        self.met_rank |= with_rank
        return self.meet(type(value)), process_groups.describe(value, with_rank=with_rank)

    def _code(self, code: types.CodeType) -> Any:
        return code_digest(code), [getattr(code, name, None) for name in self._code_position]

    def _native(self, function: Any) -> Any:
        owner = getattr(function, "__objclass__", None) or type(getattr(function, "__self__", None))
        module = getattr(function, "__module__", None)
        name = module, function.__qualname__, owner.__name__, self._marks(function)
        if function is hash:  # Dynamo bakes in what it returns, which follows the hash seed
            return name, hash("seed")
        return name if module is None or is_fixed_module(module) else fingerprint(function)

    def _marks(self, function: Any) -> list[bool]:
        if not isinstance(getattr(function, "__module__", None), str | None):  # as Cython's types
            return []
        return [applies(function) for applies in self._rules]

    def _own_attributes(self, value: Any) -> Any:
        """Lists an object's attribute names, which Dynamo reads with no guard, and its marks."""
        try:
            own = object.__getattribute__(value, "__dict__")
        except AttributeError:  # unlike an empty one, this says that it can hold none
            return None
        kind = type(value)
        if is_torch_module(str(kind.__module__)) and not issubclass(kind, torch.nn.Module):
            own = self.mentioned_in(own)  # PyTorch's objects gain attributes as they are used
        found = [
            (name, self.deep(held, lenient=True)) if _is_mark(name, held) else without_uuid(name)
            for name, held in list(own.items())
            if name not in _NOT_MARKS
        ]
        if issubclass(kind, torch.nn.Module):
            return found, hook_counts(value)
        return (found, self._marks(value)) if callable(value) else found

    def _function(self, function: types.FunctionType) -> Any:
        code, home = function.__code__, function.__globals__
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        name, module = function.__name__, str(home.get("__name__"))
        is_fixed = is_fixed_function(function)
        is_named = self.is_mentioned(name) or not name[0].isalpha()
        names = list(map(without_resume_numbers, (name, function.__qualname__, code.co_name)))
        return (
            (self._module_name(module), home.get("__package__") or None, names),
            self._scopes.setdefault(id(home), len(self._scopes)),
            is_fixed and str(attribute_at(module.partition(".")[0], "__version__")),
            code_digest(code) if is_fixed else self._code(code),
            shadowed_builtins(code, home),
            list(map(self.brief, defaults)) if is_named and not is_fixed else (),
            [(name, self.brief(held)) for name, held in self.mentioned_in(vars(function)).items()],
            self._marks(function),
        )

    def _class(self, kind: type) -> Any:
        module = self._module_name(kind.__module__)
        name = module, kind.__qualname__, self._marks(kind), self._registrations(kind)
        if not kind.__flags__ & HEAP_TYPE:
            return name
        is_fixed = is_fixed_module(kind.__module__)
        attributes = [
            (label, self.shallow(held) if type(held) in _METHODS else self.deep(held, lenient=True))
            for label, held in sorted(vars(kind).items(), key=lambda item: str(item[0]))
            if self.is_mentioned(label)
            or (type(held) in _METHODS and (not is_fixed or holds_user_code(held)))
        ]
        if issubclass(kind, enum.Enum) and not is_fixed:  # whose methods Dynamo runs for real
            own = filter(holds_user_code, vars(kind).values())
            methods = [held for held in own if type(held) in _METHODS]
            attributes.append(("methods", fingerprint(methods, self._describer.stand_in)))
        return name, self.meet(type(kind)), list(map(self.meet, kind.__bases__)), attributes

    def _registrations(self, kind: type) -> Any:
        trees = torch.utils._pytree
        node = trees.SUPPORTED_NODES.get(kind)
        is_opaque = compat.optional("is_custom_class") or compat.optional("is_opaque_type")
        return (
            node and (self.shallow(node.flatten_fn), self.shallow(node.unflatten_fn)),
            kind in trees.CONSTANT_NODES,
            bool(is_opaque and is_opaque(kind)),
        )
