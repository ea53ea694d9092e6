"""Writes the values in a frame's guards and bytecode as msgpack, or as where to find them again."""

import dataclasses
import enum
import os
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.check.identities import has_identity, title
from compile_cache.hooks.frames.check.secrets import PublicText
from compile_cache.hooks.frames.entry import Constant
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.graph_key import home_gpu, process_groups
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import attribute_at, is_fixed_module

_SEQUENCES = {tuple: "tuple", list: "list", frozenset: "frozenset", torch.Size: "size"}
_TORCH_NAMES = (torch.dtype, torch.layout, torch.memory_format)
# Classes such as NoneType call `builtins` their module, but only `types` holds them.
_IN_TYPES = {id(getattr(types, name)): name for name in types.__all__}


def by_name(value: Any) -> Constant | None:
    """Encodes a module, or a function or class that its module holds under its own name."""
    if isinstance(value, types.ModuleType):
        return ["named", value.__name__, ""] if sys.modules.get(value.__name__) is value else None
    module = getattr(getattr(value, "__objclass__", value), "__module__", None)
    for path in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        if isinstance(module, str) and attribute_at(module, path) is value:
            return ["named", module, path]
    return ["named", "types", _IN_TYPES[id(value)]] if id(value) in _IN_TYPES else None


def _path_to(code: types.CodeType, outer: types.CodeType) -> list[int] | None:
    for index, inner in enumerate(outer.co_consts):
        if type(inner) is types.CodeType:
            if inner is code:
                return [index]
            if (rest := _path_to(code, inner)) is not None:
                return [index, *rest]
    return None


class Encoder:
    """Encodes a value as plain data, or as a reference that `BoundEntry.decode` can follow."""

    def __init__(self, frame: Frame, public: PublicText, addresses: set[int]) -> None:
        self._code = frame.code
        self._globals = frame.globals
        self._gpu = frame.gpu
        self._public = public
        self._addresses = addresses
        # These are set as each becomes known.
        self.source_number: Callable[[Any], int] | None = None
        self.bound: BoundEntry | None = None
        self.resumes: Sequence[types.CodeType] = ()

    def __call__(self, value: Any) -> Constant:
        value = process_groups.unfaked(value)
        kind = type(value)
        if value is None or kind in (bool, float):
            return value
        if kind is int:
            if value in self._addresses:
                raise frame_bypass(Refusal.HOLDS_AN_ID)
            return value if value.bit_length() < 64 else ["int", str(value)]
        if kind is str:
            return value if value in self._public else ["text", opaque(value)]
        if kind is bytes:
            return ["bytes", self(os.fsdecode(value))]
        if kind in _TORCH_NAMES:
            return ["named", "torch", str(value).removeprefix("torch.")]
        if isinstance(value, torch._guards.Source) and self.source_number:
            return ["source", self.source_number(value)]
        # A function that the code makes is given its globals as a constant.
        if value is self._globals:
            return ["globals"]
        if kind is dict and value is attribute_at(str(value.get("__name__")), "__dict__"):
            return ["globals", ["named", value["__name__"], ""]]
        if self.bound and (number := self.bound.source_holding(value)) is not None:
            return ["value", number]
        return self._composite(value) or self._reference(value)

    def _composite(self, value: Any) -> Constant | None:
        kind = type(value)
        if kind in _SEQUENCES:
            return [_SEQUENCES[kind], *map(self, value)]
        if kind is dict:
            return ["dict", *map(self, value.items())]
        if kind in (slice, range):
            return [kind.__name__, *map(self, (value.start, value.stop, value.step))]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is torch.device:
            return ["gpu"] if home_gpu.is_home(value, self._gpu) else ["device", str(value)]
        if value is ...:
            return ["ellipsis"]
        number = self.bound.names.number_of(kind) if self.bound else None
        if issubclass(kind, enum.Enum) and number is not None:
            return ["made", ["object", number], self(vars(value)["_value_"])]
        if is_fixed_module(kind.__module__) and (named := by_name(kind)):
            if isinstance(value, enum.Enum):
                return ["made", named, self(value.value)]
            if dataclasses.is_dataclass(kind):
                fields = [field.name for field in dataclasses.fields(kind) if field.init]
                return ["made", named, *(self(getattr(value, name)) for name in fields)]
        return None

    def _reference(self, value: Any) -> Constant:
        if self.bound and (number := self.bound.names.number_of(value)) is not None:
            return ["object", number]
        if type(value) is types.CodeType and (found := self._code_reference(value)):
            return found
        # The user's objects go by name only as a guard's argument, which its digest describes.
        named = by_name(value)
        if named and (is_fixed_module(named[1]) or not named[2] or self.bound is None):
            return named
        what = title(value) if has_identity(value) else f"a {type(value).__qualname__}"
        raise frame_bypass(Refusal.HOLDS_UNREACHABLE, what)

    def _code_reference(self, code: types.CodeType) -> Constant | None:
        for number, resume in enumerate(self.resumes):
            if resume is code:
                return ["resume", number]
        if (path := _path_to(code, self._code)) is not None:
            return ["code", None, *path]
        for number, outer in enumerate(self.bound.names.met if self.bound else ()):
            if type(outer) is types.FunctionType:
                path = [] if outer.__code__ is code else _path_to(code, outer.__code__)
                if path is not None:
                    return ["code", number, *path]
        return None
