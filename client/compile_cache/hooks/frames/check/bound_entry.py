"""Evaluates an entry's Dynamo sources against the current frame, and describes their values.

The writer stores a digest of each description, made by this same code. Equal digests mean a hit.
"""

import builtins
import functools
import hashlib
import importlib
import os
import re
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compile_cache.hooks.frames.check import guard_digests, optimizers, tensors, user_code
from compile_cache.hooks.frames.check.identities import Identities, has_identity, title
from compile_cache.hooks.frames.check.secrets import keys_of, texts_in
from compile_cache.hooks.frames.check.state import summary
from compile_cache.hooks.frames.entry import (
    Constant,
    Derivation,
    Entry,
    EntryMismatch,
    Global,
    Probe,
    Rewritten,
    StoredGuard,
    StoredSource,
    UnknownText,
)
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.graph_key import process_groups
from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import attribute_at, is_fixed_module
from compile_cache.keys.reflection import is_subclass

# Equal values of these types may or may not be one object, and nothing depends on which.
_IMMUTABLE = ATOMS | {bytes, tuple, frozenset, types.MethodType, torch.Size, torch.device}
_MODULE_ALIAS = re.compile(r"G\['__import_(\w+)'\]")
_CONTAINERS = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
_ENVIRONMENT = re.compile(r".*\.environ\._data(?:\[b'(\w+)'\])?")
_VARIABLE = re.compile(r"\b[GL]\['(\w+)'\]")

# These rebuild the plain values that record/encoder.py writes, by their tags.
_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *pairs: dict(pairs),
    "size": lambda *items: torch.Size(items),
    "slice": slice,
    "range": range,
    "complex": complex,
    "int": int,
    "bytes": os.fsencode,
    "device": torch.device,
    "ellipsis": lambda: ...,
    "made": lambda kind, *fields: kind(*fields),
}
DERIVATIONS: dict[Derivation, Callable[[Any], Any]] = {
    "value": lambda value: value,
    "class": type,
    "weakref": weakref.ref,
    "scope": lambda function: function.__globals__,
    "home": lambda value: sys.modules.get(
        (value if has_identity(value) else type(value)).__module__
    ),
}

# An observation pairs a source's number, or a phrase, with a description of what is there.
Observation = tuple[Any, Any]
DIGEST_BYTES = 16
GLOBAL_SOURCES = ("GlobalSource", "GlobalWeakRefSource")


class Absent:
    """Stands for the value of a source whose attribute does not exist."""


class Place(tuple[Any, ...]):
    """Describes a source's value: what it shares, what it is, its layout, and its guards."""

    __slots__ = ()

    @property
    def layout(self) -> Any:
        return self[2]


def digest(description: Any) -> bytes:
    whole = hashlib.sha256(repr(description).encode(errors="backslashreplace")).digest()
    return whole[:DIGEST_BYTES]


@functools.lru_cache(maxsize=4096)
def _compiled(template: str) -> types.CodeType:
    return compile(template.format("___base"), "<source>", "eval")


def evaluate(source: Any, base: Any, scope: dict[str, Any]) -> Any:
    """Evaluates a Dynamo source. For a ChainedSource, `base` is the value of its base."""
    if not source.name:  # the state of the process
        return None
    index = getattr(source, "index", None)
    is_keyed = isinstance(base, dict) and "GetItem" in type(source).__name__
    if is_keyed and not isinstance(index, torch._guards.Source) and index not in dict.keys(base):
        raise KeyError  # before a defaultdict adds it
    scope["___base"] = base
    is_chained = isinstance(source, torch._guards.ChainedSource)
    value = eval(_compiled(source._name_template) if is_chained else source.name, scope)
    return process_groups.unfaked(value)


def guard_scope(local: dict[str, Any], global_: dict[str, Any]) -> dict[str, Any]:
    guards = torch._dynamo.guards
    return {**guards.SYMPY_INTERP, **guards._get_closure_vars(), "L": local, "G": global_}


class BoundEntry:
    """Pairs a stored entry with a live frame, and holds the values that its sources give there."""

    def __init__(self, frame: Frame, entry: Entry) -> None:
        self.frame = frame
        self.entry = entry
        self.names = Identities(entry.mentions, entry.symbolic, frame.gpu)
        self.sources: list[Any] = []
        self.values: list[Any] = []
        self.resumes: list[types.CodeType] = []
        self.artifact = b""
        # Dynamo's names are unique only within one process.
        self.renamed: dict[str, str] = {
            added.name: torch._dynamo.bytecode_transformation.unique_id(
                # PyTorch knows this one by its name when it saves an artifact.
                "__builtins_dict__" if added.kind == "builtins" else "__cached"
            )
            for added in entry.globals
            if added.kind != "import"
        }
        self.scope = guard_scope(frame.locals, dict(frame.globals))
        self._tensors = tensors.Tensors(self.names)
        self._first_holder: dict[int, int] = {}
        self._texts: dict[str, str] = {}
        self._hidden: set[str] = set()
        self._texts_indexed = 0

    def decode(self, constant: Constant) -> Any:
        if type(constant) is not list:
            return constant
        tag, *items = constant
        return (_MAKERS.get(tag) or getattr(self, f"find_{tag}"))(*map(self.decode, items))

    def arguments(self, check: StoredGuard) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in check.arguments.items()}

    def observations(self) -> Iterator[Observation]:
        """Makes each probe in turn. Raises EntryMismatch for what is not there at all.

        A reader stops at the first that differs, and so does nothing that its trace would not.
        """
        for probe in self.entry.probes:
            yield from self.observe(probe)
        self.visit_through(len(self.entry.sources) - 1)
        yield from self._unguarded()
        pairs = zip(self.entry.sources, self.values, strict=True)
        checked = [value for stored, value in pairs if stored.sizes is not None]
        parts = user_code.code_parts(list(map(self.decode, self.entry.graph_code)), checked)
        self.names.met_rank |= user_code.RANK in parts
        yield from parts.items()

    def observe(self, probe: Probe) -> Iterator[Observation]:
        yield from getattr(self, f"_probe_{probe.kind}")(probe.target, probe.detail)
        yield from self.names.describe_new()

    def visit_through(self, number: int) -> None:
        while len(self.values) <= number:
            self._visit(self.entry.sources[len(self.values)])

    def _probe_place(self, number: int, positions: list[int]) -> Iterator[Observation]:
        self.visit_through(number)
        value = self.values[number]
        first = self._first_holder.get(id(value), number)
        stored, is_first = self.entry.sources[number], first == number
        try:
            layout = stored.sizes is not None and self._tensors.describe(number, value, stored)
        except (TypeError, AttributeError):
            raise EntryMismatch(f"{self.subject(number)} changed") from None
        sharing = None if is_first or has_identity(value) else first
        what = self.names.shallow(value)
        yield number, Place((sharing, what, layout, self._checked(number, positions)))
        is_object = is_first and not has_identity(value)
        if is_object and (attributes := self.names.state.of_object(value)):
            yield number, attributes

    def _probe_checks(self, number: int, positions: list[int]) -> Iterator[Observation]:
        yield number, self._checked(number, positions)

    def _probe_object(self, constant: Constant, _: None) -> Iterator[Observation]:
        value = self.decode(constant)
        if not has_identity(value):
            raise EntryMismatch(f"{'.'.join(map(str, constant[1:]))} is gone")
        self.names.meet(value)
        yield f"the state around {title(value)}", self.names.surroundings(value)

    def _probe_call(self, constant: Constant, assumed: bool | None) -> Iterator[Observation]:
        function, args, kwargs = self.decode(constant)
        about = ", ".join(map(_noun, args[:1]))
        answer = _answer(function, *args, **kwargs)
        self.names.met_rank |= function.__name__.endswith("rank")
        subject = f"what {function.__name__}({about}) returns"
        if assumed is not None and answer is not assumed:
            raise EntryMismatch(f"{subject} changed")
        yield subject, self.names.deep(answer)

    def _probe_attribute(self, owner: Constant, name: Constant) -> Iterator[Observation]:
        holder = self.decode(owner)
        answer = _answer(getattr, holder, self.decode(name))
        # The dictionary itself is compared with its object's state.
        held = None if name == "__dict__" else summary(answer, self.frame.gpu)
        label = name if type(name) is str else "an attribute"
        yield f"what {_noun(holder)} gives for {label}", (self.names.brief(answer), held)

    def _probe_execution(self, constant: Constant, arguments: Constant) -> Iterator[Observation]:
        function = self.decode(constant)
        reads = user_code.call_parts(function, self.decode(arguments))
        yield f"what {function.__qualname__} reads", reads

    def _probe_order(self, number: int | None, _: None) -> Iterator[Observation]:
        if number is None:
            yield "the order of a set, which follows PYTHONHASHSEED,", hash("seed")
        else:
            items = self.values[number]
            walk = frozenset.__iter__ if isinstance(items, frozenset) else set.__iter__
            yield f"the order of {self.subject(number)}", list(map(self.names.deep, walk(items)))

    def _probe_optimizer(self, constant: Constant, calls: Constant) -> Iterator[Observation]:
        optimizer = self.decode(constant)
        if calls is None:
            optimizers.pin_parameters(optimizer)
        else:
            picked = optimizers.initialise(optimizer, self.decode(calls), self.names)
            yield "the set of tensors that the optimizer steps", picked

    def _probe_import(self, name: str, taken: list[str]) -> Iterator[Observation]:
        yield from self._unguarded()
        outcome = _answer(__import__, name, fromlist=tuple(taken))
        yield f"whether {name} can be imported", type(outcome) is str and outcome

    def _unguarded(self) -> Iterator[Observation]:
        added = self.names.mentioned_in(vars(builtins)).items()
        yield "the builtins", [(k, self.names.brief(v)) for k, v in added if not callable(v)]
        yield "what is an instance of what", self._virtual_subclasses()
        yield from self.names.describe_new()

    def subject(self, subject_of: Any) -> str:
        """Names a source in a user's words, without any text that the entry hides."""
        if isinstance(subject_of, str):
            return subject_of
        return self._spell(self.sources[subject_of])

    def value_of(self, added: Global) -> Any:
        if added.kind == "builtins":
            found = self.frame.globals.get("__builtins__", builtins)
            return found if isinstance(found, dict) else vars(found)
        if added.kind in DERIVATIONS:
            try:
                return DERIVATIONS[added.kind](self.values[int(added.target)])
            except (TypeError, AttributeError):
                raise EntryMismatch(f"{self.subject(added.target)} changed") from None
        name = str(added.target)
        # Dynamo remembers each module, and fails if its alias for one holds another.
        remembered = torch._dynamo.symbolic_convert._import_module
        try:
            return (remembered if added.kind == "import" else importlib.import_module)(name)
        except ImportError:
            raise EntryMismatch(f"the module {name} is gone") from None

    def shape_guards(self, rewritten: Rewritten) -> list[str]:
        guards = rewritten.shape_guards
        for theirs, ours in self.renamed.items():
            guards = [guard.replace(f"G[{theirs!r}]", f"G[{ours!r}]") for guard in guards]
        return guards

    def source_holding(self, value: Any) -> int | None:
        return self._first_holder.get(id(value))

    def _visit(self, stored: StoredSource) -> None:
        fields = list(map(self.decode, stored.fields))
        if stored.kind in GLOBAL_SOURCES:
            fields[0] = self._bind_global(fields[0])
        source = getattr(torch._dynamo.source, stored.kind)(*fields)
        base = self.values[stored.fields[0][1]] if hasattr(source, "base") else None
        try:
            value = evaluate(source, base, self.scope)
        except Exception as error:
            if not (stored.may_be_absent and isinstance(error, AttributeError)):
                raise EntryMismatch(f"{self._spell(source)} is gone") from None
            value = Absent()
        if stored.guards is not None and type(value) not in _IMMUTABLE:
            self._first_holder.setdefault(id(value), len(self.values))
        self.sources.append(source)
        self.values.append(value)

    def _bind_global(self, name: str) -> str:
        """Binds a global at its first use, so that a variant that does not fit imports little."""
        ours = self.renamed.get(name, name)
        for added in self.entry.globals:
            if added.name == name:
                self.scope["G"][ours] = self.value_of(added)
        return ours

    def _checked(self, number: int, positions: list[int]) -> list[Any]:
        value, known = self.values[number], self.entry.sources[number].guards or []
        try:
            return [
                guard_digests.DESCRIPTIONS[check.kind](self.names, value, **self.arguments(check))
                for check in map(known.__getitem__, positions)
            ]
        except (TypeError, AttributeError):  # it is another kind of thing altogether
            raise EntryMismatch(f"{self.subject(number)} changed") from None

    def _virtual_subclasses(self) -> Any:
        """Records subclass relations, since ABCMeta.register leaves no mark on a class."""
        classes = [kind for value in self.values for kind in _classes_in(value)]
        asked = dict.fromkeys(kind for kind in classes if type(kind) is not type)
        met = (value for value in self.names.met if issubclass(type(value), type))
        kinds = dict.fromkeys([*map(type, self.values), *classes, *met])
        return [[is_subclass(kind, base) for kind in kinds] for base in asked]

    def _spell(self, source: Any) -> str:
        text: str = source.name
        for hidden in self._hidden:
            text = text.replace(repr(hidden), "...").replace(f".{hidden}", ".(...)")
        for added in self.entry.globals:
            if name := self.renamed.get(added.name):
                noun = "builtins" if added.kind == "builtins" else f"(a {added.kind})"
                text = text.replace(f"G['{name}']", noun)
        if found := _ENVIRONMENT.fullmatch(text):
            return f"${found[1]}" if found[1] else "whether an environment variable is set"
        text = _MODULE_ALIAS.sub(lambda found: found[1].replace("_dot_", "."), text)
        text = _VARIABLE.sub(r"\1", _CONTAINERS.sub(r".\1", text))
        return re.sub(r"^___stack\d+", "(a result at the graph break)", text)

    # `decode` calls one of these for each kind of reference.

    def find_named(self, module: str, path: str) -> Any:
        """Finds an object by name, but leaves the user's modules for traced code to import."""
        if module not in sys.modules and not is_fixed_module(module):
            raise EntryMismatch(f"the module {module} is not imported")
        return attribute_at(importlib.import_module(module), path)

    def find_globals(self, module: Any = None) -> dict[str, Any]:
        return self.frame.globals if module is None else vars(module)

    def find_gpu(self) -> torch.device:
        return torch.device("cuda", self.frame.gpu)

    def find_source(self, number: int) -> Any:
        self.visit_through(number)
        return self.sources[number]

    def find_value(self, number: int) -> Any:
        return self.values[number]

    def find_object(self, number: int) -> Any:
        return self.names.met[number]

    def find_resume(self, number: int) -> types.CodeType:
        return self.resumes[number]

    def find_code(self, number: int | None, *path: int) -> types.CodeType:
        code: types.CodeType = (
            self.frame.code if number is None else self.names.met[number].__code__
        )
        for index in path:
            code = code.co_consts[index]
        return code

    def find_text(self, wanted: str) -> str:
        """Finds the string with this digest among the values so far and their keys."""
        while wanted not in self._texts and self._texts_indexed < len(self.values):
            value = self.values[self._texts_indexed]
            self._texts_indexed += 1
            keys = keys_of(value)
            self._texts |= {opaque(text): text for text in texts_in((value, *keys))}
        if wanted not in self._texts:
            raise UnknownText("a string that it read changed")
        self._hidden.add(self._texts[wanted])
        return self._texts[wanted]


def _answer(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error).__name__


def _noun(value: Any) -> str:
    return str(value.__name__ if has_identity(value) else type(value).__name__)


def _classes_in(value: Any) -> Iterator[type]:
    if issubclass(type(value), type):
        yield value
    elif type(value).__module__ in ("typing", "types") or type(value) is tuple:
        parts = (
            value if type(value) is tuple else (typing.get_origin(value), *typing.get_args(value))
        )
        yield from (kind for part in parts for kind in _classes_in(part))
