"""Gathers the names that an entry may hold as they are, since they are written in source code."""

import types
from collections.abc import Iterator
from typing import Any

from compile_cache.hooks.frames.check import secrets
from compile_cache.hooks.frames.check.identities import IMPLICIT
from compile_cache.hooks.frames.record.recording import Trace
from compile_cache.hooks.frames.record.sources import SourceTable
from compile_cache.hooks.frames.record.variables import objects_of
from compile_cache.keys.ownership import attribute_at


def of(
    trace: Trace, sources: SourceTable, written: set[str], generated: list[str]
) -> secrets.PublicText:
    """`written` are the names in the traced code, and `generated` those in what Dynamo made."""
    held = [value for variable in trace.variables for value in objects_of(variable)]
    met = {id(value): value for value in (*held, *trace.reads.values())}.values()
    classes = {base for value in met for base in _class_of(value).__mro__}
    # Tracing may meet a function, and copy its names, without entering it.
    codes = {code for value in met for code in _code_of(value)}
    names = {name for code in codes for name in secrets.written_in(code)}
    names |= {name for kind in classes for name in (kind.__name__, kind.__qualname__)}
    names |= {*written, *IMPLICIT, *trace.asked_by_pytorch, *sources.attribute_names(generated)}
    files = {code.co_filename for code in codes.union(*trace.code_lists)}
    files |= {str(attribute_at(kind.__module__, "__file__")) for kind in classes}

    def is_a_librarys(text: str) -> bool:
        # What a variable holds is found again by its digest, and so need not be stored.
        in_source = (text in secrets.names_in_library(file) for file in files)
        return text.isidentifier() and text not in sources.texts and any(in_source)

    return secrets.PublicText(names, is_a_librarys)


def _class_of(value: Any) -> type:
    return value if issubclass(type(value), type) else type(value)


def _code_of(value: Any) -> Iterator[types.CodeType]:
    if type(value) is types.MethodType:
        value = value.__func__
    if (
        type(code := value.__code__ if type(value) is types.FunctionType else value)
        is types.CodeType
    ):
        yield code
