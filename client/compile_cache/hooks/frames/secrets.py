"""Keeps text that came from the environment or from a variable out of a stored frame."""

import os
import types
from collections.abc import Iterable, Iterator
from typing import Any

# Shorter text is found in too many ordinary names.
_MIN_PIECE = 6


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield os.fsdecode(value)
    elif isinstance(value, tuple | frozenset):
        for item in value:
            yield from texts_in(item)


def written_in(code: types.CodeType) -> Iterator[str]:
    """The names and strings that stand in a function's own source."""
    yield code.co_name
    yield from (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars)
    for constant in code.co_consts:
        yield from written_in(constant) if type(constant) is types.CodeType else texts_in(constant)


def _pieces(text: str) -> set[str]:
    text = text.casefold()
    return {text[start : start + _MIN_PIECE] for start in range(len(text) - _MIN_PIECE + 1)}


class Secrets:
    def __init__(self, read: Iterable[str], written: set[str]) -> None:
        """`read` is what tracing got from variables, and `written` what is in the traced code."""
        self._written = written
        self._whole = set(read) - written - {""}
        self._pieces = set().union(*map(_pieces, self._whole))

    def shows_in(self, text: str) -> bool:
        return text in self._whole or (
            bool(self._pieces)
            and text not in self._written
            and not self._pieces.isdisjoint(_pieces(text))
        )
