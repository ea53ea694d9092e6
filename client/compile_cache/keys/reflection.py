"""Finds what code can learn by reflection about the functions and classes that it reaches.

Each fact counts only if some of the fingerprinted code names a way to ask for it.
"""

from collections.abc import Callable, Iterator, Set
from typing import Any


def is_subclass(kind: type, base: type) -> bool | None:
    try:
        return issubclass(kind, base)
    except TypeError:  # a protocol with data members, or a typed dictionary
        return None


def _labels(value: Any) -> list[Any]:
    return [getattr(value, name, None) for name in ("__module__", "__name__", "__qualname__")]


def _annotations(value: Any) -> str:
    try:
        return repr(getattr(value, "__annotations__", None))
    except NameError:  # from Python 3.14 they are evaluated only now
        return "unresolved"


def _subclasses(value: Any) -> list[type]:
    return type.__subclasses__(value) if isinstance(value, type) else []


_FACTS: dict[Callable[[Any], Any], set[str]] = {
    _labels: {"__module__", "__name__", "__qualname__"},
    _annotations: {"__annotations__", "get_type_hints", "get_annotations", "signature", "fields"},
    _subclasses: {"__subclasses__"},
    lambda value: value.__doc__: {"__doc__", "getdoc"},
}


def facts(mentioned: Set[str], own: list[Any], classes: list[type]) -> Iterator[Any]:
    """Yields those facts. `own` is the user's code, and `classes` includes the toolchain's."""
    for ask, names in _FACTS.items():
        if not names.isdisjoint(mentioned):
            yield list(map(ask, own))
    if not mentioned.isdisjoint(("isinstance", "issubclass")):
        # ABCMeta.register adds a virtual subclass, and leaves no mark on that class.
        for base in classes:
            if hasattr(type(base), "register"):
                yield str([is_subclass(kind, base) for kind in classes])
