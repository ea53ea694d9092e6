"""Pickles AOTAutograd entries that hold a tensor subclass or its metadata, which pickle refuses.

Those objects are named by their position among the inputs, and the reader lends its own. The key
has their fingerprints, so its own mean the same.
"""

import io
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import remedies
from compile_cache.hooks.startup import stand_ins

# These are called in place of the functions that a pickle names, by module and name.
Loaders = Mapping[tuple[str, str], Callable[..., Any]]

_PLAIN = (type(None), bool, int, float, str)


def borrowable(inputs: Sequence[Any]) -> list[Any]:
    return [found for value in inputs for found in _of_subclass(value)]


def _of_subclass(value: Any) -> Iterator[Any]:
    if (
        type(value).__name__ == "AsyncCollectiveTensor"
    ):  # AOTAutograd may wait, and drop the wrapper
        value = value.elem
    if torch.utils._python_dispatch.is_traceable_wrapper_subclass(value):
        names, metadata = value.__tensor_flatten__()
        yield type(value)
        yield from _leaves(metadata)
        for name in names:
            yield from _of_subclass(getattr(value, name))


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _leaves(item)
    elif type(value) not in _PLAIN:
        yield value


class _Lender(pickle.Pickler):
    positions: dict[int, int]

    def persistent_id(self, obj: Any) -> int | None:
        return self.positions.get(id(obj))


class _Borrower(pickle.Unpickler):
    borrowed: list[Any]
    loaders: Loaders

    def persistent_load(self, pid: int) -> Any:
        return self.borrowed[pid]

    def find_class(self, module: str, name: str) -> Any:
        own = self.loaders.get((module, name)) or stand_ins.deferred(module, name)
        return own or super().find_class(module, name)


def dumps(entry: Any, borrowed: list[Any]) -> bytes:
    pickler = _Lender(file := io.BytesIO())
    pickler.positions = {id(value): position for position, value in enumerate(borrowed)}
    try:
        with torch.utils._python_dispatch._disable_current_modes():
            pickler.dump(entry)
    except (pickle.PicklingError, TypeError, AttributeError):
        raise Bypass(*remedies.UNPICKLABLE) from None
    return file.getvalue()


def loads(content: bytes, borrowed: list[Any], loaders: Loaders) -> Any:
    unpickler = _Borrower(io.BytesIO(content))
    unpickler.borrowed, unpickler.loaders = borrowed, loaders
    return unpickler.load()
