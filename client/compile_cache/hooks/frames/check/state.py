"""Summarises all state of an object that tracing met, whether or not Dynamo was seen to read it.

Objects within it count by their types: those that tracing met have sources of their own.
"""

import argparse
import collections
import enum
import functools
import re
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from compile_cache.hooks.graph_key import home_gpu
from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.ownership import is_fixed_module, own_attributes

# Beyond these limits, a container counts only by its length.
_MAX_ITEMS = 64
_MAX_DEPTH = 3
_BY_TEXT = ATOMS | {bytes, torch.dtype, torch.layout, torch.Size}
_TABLES = (dict, collections.OrderedDict, collections.defaultdict)
# Of PyTorch's and Python's own classes, only these hold the user's state. The others hold caches.
_HOLDERS = (torch.nn.Module, types.SimpleNamespace, argparse.Namespace)
# These tell one run, rank or checkpoint from another, and count only if traced code names them.
_LABELS_A_RUN = re.compile(
    r"""(.*_)?(
        dir | directory | folder | path | file | filename | url | checkpoint | ckpt | revision
        | hash | (run|job|experiment)_name | id | uuid | pid | host | hostname | addr | port | rank
        | seed | time | timestamp | step | steps | epoch | iteration | registration_stack
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# Python, PyTorch and vLLM keep these for themselves, some of them only after tracing.
_BOOKKEEPING = re.compile(
    r"__.*|_abc_impl|_backward_cls|_inverted_|_(torch)?dynamo_.*|.*_hooks.*|_compiled_bytecode"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def without_uuid(name: Any) -> Any:
    """FSDP2 ends attribute names in a new UUID in each process, which no source can spell."""
    return _UUID.sub("", name) if type(name) is str and "-" in name else name


class Attributes(list[tuple[str, Any]]):
    """Lists each attribute's name and summary."""


def summary(value: Any, gpu: int | None, depth: int = 0) -> Any:
    """Summarises a value to a bounded depth, without running any of the user's code."""
    kind = type(value)
    if kind in _BY_TEXT:
        return repr(value)
    if kind is torch.device:
        return home_gpu.spell(value, gpu)
    if kind in (tuple, list, set, frozenset, *_TABLES):
        if len(value) > _MAX_ITEMS or depth == _MAX_DEPTH:
            return kind.__name__, len(value)
        items = [
            summary(item, gpu, depth + 1) for item in (value.items() if kind in _TABLES else value)
        ]
        return kind.__name__, sorted(map(repr, items)) if kind in (set, frozenset) else items
    if issubclass(kind, enum.Enum):
        return kind.__qualname__, vars(value).get("_name_")
    return kind.__qualname__


@functools.cache
def _kind_of_name(name: str) -> str:
    if _BOOKKEEPING.fullmatch(name):
        return "bookkeeping"
    return "label" if _LABELS_A_RUN.fullmatch(name) else "state"


class Summariser:
    def __init__(
        self, is_mentioned: Callable[[str], bool], symbolic: frozenset[str], gpu: int | None
    ) -> None:
        """`symbolic` names the numbers that the graph takes as inputs, which may differ."""
        self._is_mentioned = is_mentioned
        self._symbolic = symbolic
        self._gpu = gpu

    def of_object(self, value: Any) -> Attributes:
        kind = type(value)
        if is_fixed_module(kind.__module__) and not issubclass(kind, _HOLDERS):
            return Attributes()
        own = {**_slots(value), **own_attributes(value)}
        if issubclass(kind, torch.optim.Optimizer):  # tracing changes these; see optimizers.py
            own |= {"state": None, "param_groups": None}
        return self._attributes(own)

    def of_class(self, kind: type) -> Attributes:
        return self._attributes({} if is_fixed_module(kind.__module__) else vars(kind))

    def _attributes(self, namespace: Mapping[Any, Any]) -> Attributes:
        items = [(without_uuid(name), held) for name, held in list(namespace.items())]
        return Attributes(
            (name, summary(held, self._gpu)) for name, held in items if self._counts(name, held)
        )

    def _counts(self, name: Any, held: Any) -> bool:
        if type(name) is not str or (name in self._symbolic and type(held) in (int, float)):
            return False
        kind = _kind_of_name(name)
        return kind == "state" or (kind == "label" and self._is_mentioned(name))


def _slots(value: Any) -> dict[Any, Any]:
    found = {}
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if type(slot) is types.MemberDescriptorType:
                    try:
                        found[name] = slot.__get__(value)
                    except AttributeError:  # not assigned yet
                        continue
    return found
