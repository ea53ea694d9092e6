"""Gathers every source that a trace read or guarded, with the checks that each needs."""

import dataclasses
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch

from compile_cache.hooks.frames import checks, dynamism, secrets
from compile_cache.hooks.frames.constants import Encoder
from compile_cache.hooks.frames.entry import Check, Place, untraced
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.identities import STATIC_MARK
from compile_cache.hooks.frames.recording import Attempt
from compile_cache.hooks.frames.scene import evaluate, guard_scope
from compile_cache.keys.fingerprint import ATOMS

_ROOTS = frozenset(
    "LocalSource GlobalSource ImportSource CurrentStreamSource GlobalStateSource"
    " ShapeEnvSource".split()
)
_LISTS_KEYS = ("DICT_KEYS_MATCH", "MAPPING_KEYS_CHECK", "DICT_VERSION")
# A guard's arguments that only word its message, or hold the value that its source gives.
_NOT_ARGUMENTS = ("recompile_hint", "value")
_MISSING = object()


def _root(source: Any) -> Any:
    return source.get_base() if isinstance(source, torch._guards.ChainedSource) else source


class Places:
    def __init__(self, frame: Frame, attempt: Attempt) -> None:
        self._attempt = attempt
        self._scope = guard_scope(frame.locals, frame.globals | attempt.added_globals)
        self._values: dict[Any, Any] = {}
        # For each source, its guards and whether the compiled frame keeps them.
        self._guards: dict[Any, list[tuple[Any, bool]]] = {}
        with torch._C.DisableTorchFunction():
            self._gather()
        self._numbers: dict[Any, int] = {}
        self._encoded: list[Place] = []

    @property
    def sources(self) -> list[Any]:
        return list(self._values)

    def texts(self) -> Iterator[str]:
        """The strings that tracing got from variables."""
        for source, guards in self._guards.items():
            value = self._values[source]
            if getattr(source, "member", "").startswith("__"):  # a name, which is in the code
                continue
            yield from secrets.texts_in(value)
            lists_keys = any(guard.create_fn_name() in _LISTS_KEYS for guard, _ in guards)
            is_global = type(_root(source)).__name__ == "GlobalSource"
            if lists_keys and is_global and type(value) is not types.MappingProxyType:
                yield from secrets.texts_in(tuple(value))

    def addresses(self) -> set[int]:
        return set(map(id, self._values.values()))

    def encode(self, encode: Encoder) -> list[Place]:
        encode.source_number = functools.partial(self._number, encode=encode)
        for source in self._guards:
            self._number(source, encode)
        for source, guards in self._guards.items():
            self._add_checks(self._encoded[self._numbers[source]], source, guards, encode)
        by_name = {source.name: source for source in self._guards}
        for name, seen in self._attempt.dynamism.items():
            if name in by_name:
                self._encoded[self._numbers[by_name[name]]].dynamism = dynamism.pattern(seen)
        for source in self._attempt.output.guard_on_key_order:
            if self._value(source) is not _MISSING:
                self._encoded[self._number(source, encode)].keeps_key_order = True
        return self._encoded

    def _gather(self) -> None:
        attempt = self._attempt
        kept = set(map(id, attempt.final_guards))
        for source, value in attempt.reads.items():
            if self._can_place(source):
                self._guards[source] = []
            elif type(_root(source)).__name__ in _ROOTS and type(value) in ATOMS:
                raise untraced("it reads a value that cannot be found again")
        made = set(map(id, attempt.guards))
        unseen = [guard for guard in attempt.final_guards if id(guard) not in made]
        for guard in (*attempt.guards, *unseen):
            source = guard.originating_source
            if self._can_place(source):
                self._guards.setdefault(source, []).append((guard, id(guard) in kept))
            elif id(guard) in kept:
                raise untraced(f"it has a guard on a {type(_root(source)).__name__}")

    def _can_place(self, source: Any) -> bool:
        return type(_root(source)).__name__ in _ROOTS and self._value(source) is not _MISSING

    def _value(self, source: Any) -> Any:
        if source not in self._values:
            base = self._value(source.base) if hasattr(source, "base") else None
            try:
                value = _MISSING if base is _MISSING else evaluate(source, base, self._scope)
            except Exception:
                value = _MISSING
            self._values[source] = value
        return self._values[source]

    def _number(self, source: Any, encode: Encoder) -> int:
        if source not in self._numbers:
            kind = type(source)
            if getattr(torch._dynamo.source, kind.__name__, None) is not kind:
                raise untraced(f"it reads a value through a {kind.__name__}")
            fields = [getattr(source, f.name) for f in dataclasses.fields(source) if f.init]
            is_ours = kind.__name__ == "GlobalSource" and (
                fields[0] in self._attempt.import_aliases
                or fields[0] in self._attempt.added_globals
            )
            encoded = fields if is_ours else list(map(encode, fields))
            self._numbers[source] = len(self._encoded)
            self._encoded.append(Place(kind.__name__, encoded))
        return self._numbers[source]

    def _add_checks(
        self, place: Place, source: Any, guards: list[tuple[Any, bool]], encode: Encoder
    ) -> None:
        value = self._values[source]
        found: dict[str, Check] = {}
        for guard, is_kept in guards:
            check = _as_check(guard, encode)
            found.setdefault(repr((check.kind, check.arguments)), check).is_guard |= is_kept
        place.checks = list(found.values())
        kinds = {check.kind for check in place.checks}
        if source.name and type(value) in (*ATOMS, bytes) and not kinds:
            place.checks.append(Check("CONSTANT_MATCH", {}, is_guard=False))
        if isinstance(value, torch.Tensor):
            self._add_layout(place, source, value)

    def _add_layout(self, place: Place, source: Any, tensor: Any) -> None:
        if type(tensor) not in checks.PLAIN_TENSORS:
            raise untraced(f"it uses the tensor subclass {type(tensor).__qualname__}")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise untraced("it uses a tensor that is not dense")
        if type(tensor) is torch.nn.Parameter or source.guard_source.is_unspecialized_nn_module():
            place.static_mark = getattr(tensor, STATIC_MARK, None)
        layout = self._attempt.output.input_source_to_sizes_strides.get(source)
        concrete = torch._dynamo.guards.convert_to_concrete_values
        place.sizes = concrete(layout["size"]) if layout else []
        place.strides = concrete(layout["stride"]) if layout else []


def _as_check(guard: Any, encode: Encoder) -> Check:
    kind, create = guard.create_fn_name(), guard.create_fn
    is_pytorchs = guard.inner_create_fn() is getattr(torch._dynamo.guards.GuardBuilder, kind, None)
    if kind not in checks.DESCRIPTIONS or not is_pytorchs or getattr(create, "args", ()):
        raise untraced(f"it has a {kind} guard")
    keywords = getattr(create, "keywords", {})
    arguments = {name: encode(v) for name, v in keywords.items() if name not in _NOT_ARGUMENTS}
    return Check(kind, arguments, is_guard=False)
