"""Keeps text that came from the environment or from a variable out of a stored frame."""

import builtins
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

# Shorter names, such as those of variables, could spell anything.
_MIN_WORD = 3
_MAX_JOINED = 500
_FILLER = re.compile(r"[\W_]|(?<!\d)\d{1,3}(?!\d)")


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


class PublicText:
    """Tells which strings may be stored as they are. Any other may be, or come from, a secret."""

    def __init__(self, names: set[str]) -> None:
        """`names` are those in the traced code, and of the attributes that it read."""
        self._names = names | vars(builtins).keys()

    def __contains__(self, text: str) -> bool:
        return (
            text in self._names
            or text in sys.modules
            or (text.startswith("__") and text.isidentifier())  # Python's, or Dynamo's
            or self._is_joined(text)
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
