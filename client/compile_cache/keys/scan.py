"""Remembers what was found in a table for as long as the table holds the same objects.

Every key looks through tens of thousands of PyTorch's functions and rules, which rarely change.
"""

import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Scans(Generic[T]):
    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[tuple[Any, ...], T]] = {}

    def of(
        self, name: Hashable, contents: Collection[Any], scan: Callable[..., T], *args: Any
    ) -> T:
        last = self._last.get(name)
        if last and len(last[0]) == len(contents) and all(map(operator.is_, last[0], contents)):
            return last[1]
        self._last[name] = last = tuple(contents), scan(*args)
        return last[1]
