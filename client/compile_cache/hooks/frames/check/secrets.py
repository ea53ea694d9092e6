"""Keeps text that came from the environment or from a variable out of a stored frame."""

import builtins
import functools
import os
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

# Shorter names, such as those of variables, could spell anything.
_MIN_WORD = 3
_MAX_JOINED = 500
_FILLER = re.compile(r"[\W_]|(?<!\d)\d{1,3}(?!\d)")
# This matches a name, and not a key or a token, which has digits all through it.
_NAME = re.compile(r"\b[A-Za-z_]+(?:\d{1,3}[A-Za-z_]*)?\b")


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield os.fsdecode(value)
    elif isinstance(value, tuple | frozenset):
        for item in value:
            yield from texts_in(item)


def keys_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return dict.keys(value)
    return value if type(value) is types.MappingProxyType else ()


def written_in(code: types.CodeType) -> Iterator[str]:
    """Yields the names and strings that are written in a function's own source."""
    yield code.co_name
    yield from (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars)
    for constant in code.co_consts:
        yield from written_in(constant) if type(constant) is types.CodeType else texts_in(constant)


@functools.cache
def names_in_library(file: str) -> frozenset[str]:
    """Returns the names in an installed library's source file. A job's script may hold anything."""
    if "-packages" not in file or not Path(file).is_file():
        return frozenset()
    return frozenset(_NAME.findall(Path(file).read_text(errors="replace")))


class PublicText:
    """Tells which strings may be stored as they are. Any other may be, or come from, a secret."""

    def __init__(self, names: set[str], is_known: Callable[[str], bool] | None = None) -> None:
        """`names` are those in the traced code, and of the attributes that it read.

        `is_known` is asked last, about any other text.
        """
        self._is_known = is_known
        self._names = names | vars(builtins).keys()

    def __contains__(self, text: str) -> bool:
        return (
            text in self._names
            or text in sys.modules
            or (text.startswith("__") and text.isidentifier())  # Python's, or Dynamo's
            or self._is_joined(text)
            or bool(self._is_known and self._is_known(text))
        )

    def _is_joined(self, text: str) -> bool:
        """Tells whether the text is only names, punctuation and small numbers, like "layer_3"."""
        if len(text) > _MAX_JOINED:
            return False
        ends = {0}
        for start in range(len(text)):
            if start in ends:
                longer = range(start + _MIN_WORD, len(text) + 1)
                ends.update(end for end in longer if text[start:end] in self._names)
                if filler := _FILLER.match(text, start):
                    ends.add(filler.end())
        return len(text) in ends
