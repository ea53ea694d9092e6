"""Gathers every source that a trace read or guarded, with the checks that each needs."""

import dataclasses
import functools
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compile_cache.hooks import compat
from compile_cache.hooks.frames.check import dynamism, guard_digests, secrets, tensors
from compile_cache.hooks.frames.check.bound_entry import (
    DERIVATIONS,
    GLOBAL_SOURCES,
    Absent,
    evaluate,
    guard_scope,
)
from compile_cache.hooks.frames.check.identities import STATIC_MARK, has_identity, is_path
from compile_cache.hooks.frames.entry import Derivation, Probe, StoredGuard, StoredSource
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record.encoder import Encoder
from compile_cache.hooks.frames.record.recording import Trace
from compile_cache.hooks.graph_key.graph_inputs import is_wrapper
from compile_cache.keys.fingerprint import ATOMS

_ROOTS = frozenset(
    "LocalSource GlobalSource ImportSource CurrentStreamSource GlobalStateSource"
    " GlobalWeakRefSource ShapeEnvSource TorchFunctionModeStackSource".split()
)
_MODULE_MEMBERS = ("_modules", "_parameters", "_buffers")
# These arguments of a guard only word its message, or hold the value that its source gives.
_NOT_ARGUMENTS = ("recompile_hint", "value")
_MISSING = object()


def _root(source: Any) -> Any:
    return source.get_base() if isinstance(source, torch._guards.ChainedSource) else source


def _is_same_atom(found: Any, read: Any) -> bool:
    return type(found) is type(read) and repr(found) == repr(read)


def _can_derive(kind: Derivation, value: Any, made: Any) -> bool:
    if kind == "scope" and type(value) not in (types.FunctionType, types.MethodType):
        return False
    return (value if kind == "weakref" else DERIVATIONS[kind](value)) is made


class SourceTable:
    """Evaluates and numbers a trace's Dynamo sources, and encodes each with its guards."""

    def __init__(self, frame: Frame, trace: Trace) -> None:
        self._trace = trace
        self._scope = guard_scope(frame.locals, frame.globals | trace.added_globals)
        self._values: dict[Any, Any] = {}
        self._guards: dict[Any, list[Any]] = {}
        # The compiled frame checks these guards on every call.
        self._kept = set(map(id, trace.final_guards))
        made = set(map(id, trace.timeline))
        self._timeline = trace.timeline + [g for g in trace.final_guards if id(g) not in made]
        guards = (event for event in self._timeline if isinstance(event, torch._guards.Guard))
        on_attributes = filter(compat.is_on_the_attribute_itself, guards)
        self._may_be_absent = {guard.originating_source for guard in on_attributes}
        with torch._C.DisableTorchFunction():
            self._gather()
        self._numbers: dict[Any, int] = {}
        self._encoded: list[StoredSource] = []
        aliases = trace.import_aliases.items()
        plug_ins = {alias: frame.globals.get(alias) for alias, name in aliases if is_path(name)}
        # This says, of each global that Dynamo made from a source's value, how and from which.
        self._origins: dict[str, tuple[Derivation, Any]] = {}
        for name, value in (trace.added_globals | plug_ins).items():
            if origin := self._origin_of(name, value):
                self._origins[name] = origin

    def _origin_of(self, name: str, made: Any) -> tuple[Derivation, Any] | None:
        kinds: tuple[Derivation, ...] = ()
        if type(made) is weakref.ref:
            kinds, made = ("weakref",), made()
        elif issubclass(type(made), type):
            kinds = "value", "class"
        elif issubclass(type(made), types.ModuleType) and is_path(made.__name__):
            kinds = ("home",)
        elif name.startswith("___unnamed_scope"):
            kinds = ("scope",)
        for kind in kinds:
            for source in self._guards:
                if _can_derive(kind, self._values[source], made) and not self._needs(source, name):
                    return kind, source
        return None

    def _needs(self, source: Any, name: str) -> bool:
        """Tells whether a reader must have that global before it can evaluate the source."""
        root = getattr(_root(source), "global_name", None)
        return root == name or (root in self._origins and self._needs(self._origins[root][1], name))

    def derived_globals(self) -> dict[str, tuple[Derivation, int]]:
        """Returns each such global's origin by its number, once the sources are encoded."""
        return {name: (kind, self._numbers[at]) for name, (kind, at) in self._origins.items()}

    @property
    def sources(self) -> list[Any]:
        return list(self._values)

    @functools.cached_property
    def texts(self) -> set[str]:
        """Returns the strings that the frame's variables hold."""
        return {text for source in self._guards for text in secrets.texts_in(self._values[source])}

    def attribute_names(self, generated: Iterable[str]) -> Iterator[str]:
        """Yields the names that tracing read or generated, unless a variable holds the name."""
        held = self.texts
        guards = (guard.create_fn for found in self._guards.values() for guard in found)
        asked = {getattr(create, "keywords", {}).get("attr", "") for create in guards}
        yield from {*generated, *asked} - held
        for source, value in self._values.items():
            member = getattr(source, "member", None)
            if member and member not in held:
                yield member
            if member in _MODULE_MEMBERS:
                yield from secrets.texts_in(tuple(secrets.keys_of(value)))

    def addresses(self) -> set[int]:
        return set(map(id, self._values.values()))

    def symbolic_names(self) -> set[str]:
        """Names the attributes that hold a number on whose value there is no guard."""
        return {
            name
            for source, guards in self._guards.items()
            if type(self._values[source]) in (int, float)
            and type(name := getattr(source, "member", getattr(source, "index", None))) is str
            and not {guard.create_fn_name() for guard in guards} - {"TYPE_MATCH"}
        }

    def encode(self, encode: Encoder) -> tuple[list[StoredSource], list[Any]]:
        """Returns the stored sources, and the timeline with probes for its sources and guards."""
        encode.source_number = functools.partial(self._number, encode=encode)
        try:
            return self._encode(encode)
        finally:
            encode.source_number = None  # a cycle would keep the frame's tensors alive

    def _encode(self, encode: Encoder) -> tuple[list[StoredSource], list[Any]]:
        timeline: list[Any] = []
        for event in self._timeline:
            guard = event if isinstance(event, torch._guards.Guard) else None
            source = guard.originating_source if guard else event
            if not isinstance(source, torch._guards.Source):
                timeline.append(event)
            elif source in self._guards:
                self._add_probe(timeline, source, guard, encode)
        by_name = {source.name: source for source in self._guards}
        for name, seen in self._trace.dynamism.items():
            if name in by_name:
                self._encoded[self._numbers[by_name[name]]].dynamism = dynamism.pattern(seen)
        for source in self._trace.output.guard_on_key_order:
            if self._value(source) is not _MISSING:
                self._encoded[self._number(source, encode)].keeps_key_order = True
        return self._encoded, timeline

    def _gather(self) -> None:
        trace = self._trace
        for source, value in trace.reads.items():
            if self._can_store(source):
                self._guards[source] = []
            if type(_root(source)).__name__ in _ROOTS and self._has_moved(source, value):
                raise frame_bypass(Refusal.MOVED_VALUE)
        for guard in self._timeline:
            if not isinstance(guard, torch._guards.Guard):
                continue
            source = guard.originating_source
            if self._can_store(source):
                self._guards.setdefault(source, []).append(guard)
            elif id(guard) in self._kept:
                raise frame_bypass(Refusal.GUARD_ON_UNKNOWN_SOURCE, type(_root(source)).__name__)

    def _has_moved(self, source: Any, read: Any) -> bool:
        found = self._value(source)
        if type(read) in ATOMS:
            owner = self._value(source.base) if hasattr(source, "base") else None
            others = compat.taken_from_code(owner, getattr(source, "member", None))
            return not any(_is_same_atom(held, read) for held in (found, *others))
        is_comparable = self._trace.loaded_a_module and has_identity(read) and has_identity(found)
        return is_comparable and found is not read

    def _can_store(self, source: Any) -> bool:
        return type(_root(source)).__name__ in _ROOTS and self._value(source) is not _MISSING

    def _value(self, source: Any) -> Any:
        if source not in self._values:
            base = self._value(source.base) if hasattr(source, "base") else None
            try:
                value = _MISSING if base is _MISSING else evaluate(source, base, self._scope)
            except Exception as error:
                is_absent = isinstance(error, AttributeError) and source in self._may_be_absent
                value = Absent() if is_absent else _MISSING
            self._values[source] = value
        return self._values[source]

    def _number(self, source: Any, encode: Encoder) -> int:
        if source not in self._numbers:
            kind = type(source)
            if getattr(torch._dynamo.source, kind.__name__, None) is not kind:
                raise frame_bypass(Refusal.UNKNOWN_SOURCE, kind.__name__)
            fields = [getattr(source, f.name) for f in dataclasses.fields(source) if f.init]
            is_ours = kind.__name__ in GLOBAL_SOURCES and (
                fields[0] in self._trace.import_aliases or fields[0] in self._trace.added_globals
            )
            if is_ours and fields[0] in self._origins:
                self._number(self._origins[fields[0]][1], encode)  # a reader needs that one first
            encoded = fields if is_ours else list(map(encode, fields))
            self._numbers[source] = len(self._encoded)
            may_be_absent = source in self._may_be_absent
            self._encoded.append(StoredSource(kind.__name__, encoded, may_be_absent=may_be_absent))
        return self._numbers[source]

    def _add_probe(self, timeline: list[Any], source: Any, guard: Any, encode: Encoder) -> None:
        number = self._number(source, encode)
        stored = self._encoded[number]
        if stored.guards is None:
            stored.guards = self._begin(stored, source)
            timeline.append(Probe("place", number, list(range(len(stored.guards)))))
        if guard is None:
            return
        check = _as_check(guard, encode)
        known = [repr((other.kind, other.arguments)) for other in stored.guards]
        if (wanted := repr((check.kind, check.arguments))) not in known:
            if not (isinstance(timeline[-1], Probe) and timeline[-1].target == number):
                timeline.append(Probe("checks", number, []))
            timeline[-1].detail.append(len(known))
            stored.guards.append(check)
            known.append(wanted)
        stored.guards[known.index(wanted)].is_installed |= id(guard) in self._kept

    def _begin(self, stored: StoredSource, source: Any) -> list[StoredGuard]:
        """Records a source's layout, and returns the guards that it needs beyond Dynamo's."""
        value = self._values[source]
        if isinstance(value, torch.nn.Module) and source in self._trace.reads:
            stored.static_mark = "unguarded"
        if isinstance(value, torch.Tensor):
            self._add_layout(stored, source, value)
        is_unguarded = source.name and type(value) in (*ATOMS, bytes) and not self._guards[source]
        return [StoredGuard("CONSTANT_MATCH", {}, is_installed=False)] if is_unguarded else []

    def _add_layout(self, stored: StoredSource, source: Any, tensor: Any) -> None:
        if tensors.has_own_dispatch(type(tensor)) and not is_wrapper(tensor):
            raise frame_bypass(Refusal.TENSOR_SUBCLASS, type(tensor).__qualname__)
        if not tensors.is_dense(tensor):
            raise frame_bypass(Refusal.SPARSE_TENSOR)
        mark = getattr(tensor, STATIC_MARK, None)
        is_weight = isinstance(tensor, torch.nn.Parameter)
        if mark == "unguarded" and (is_weight or source.guard_source.is_unspecialized_nn_module()):
            stored.static_mark = mark
        layout = self._trace.output.input_source_to_sizes_strides.get(source)
        if mark == "guarded":  # its guard is on its identity, which stands for its sizes
            layout = {"size": tensor.shape, "stride": tensor.stride()}
        concrete = torch._dynamo.guards.convert_to_concrete_values
        stored.sizes = concrete(layout["size"]) if layout else []
        stored.strides = concrete(layout["stride"]) if layout else []


def _as_check(guard: Any, encode: Encoder) -> StoredGuard:
    kind, create = guard.create_fn_name(), guard.create_fn
    is_pytorchs = guard.inner_create_fn() is getattr(torch._dynamo.guards.GuardBuilder, kind, None)
    if kind not in guard_digests.DESCRIPTIONS or not is_pytorchs or getattr(create, "args", None):
        raise frame_bypass(Refusal.UNKNOWN_GUARD, kind)
    keywords = getattr(create, "keywords", {})
    arguments = {name: encode(v) for name, v in keywords.items() if name not in _NOT_ARGUMENTS}
    return StoredGuard(kind, arguments, is_installed=False)
