"""Makes the code that follows a graph break from its stored form.

Generating it is most of a hit on a function with many breaks. Dynamo's notes on how it was made
are needed only to trace it, and are made only then.
"""

import functools
import types
from typing import Any

import torch

from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.entry import NAME_FIELDS, Resume
from compile_cache.hooks.frames.load.line_numbers import Lines


def _dynamos_cache() -> Any:
    return torch._dynamo.resume_execution.ContinueExecutionCache


class _Notes:
    """Stands in for Dynamo's ResumeFunctionMetadata."""

    def __init__(self, outer: types.CodeType, line: int, arguments: tuple[Any, ...]) -> None:
        outers = _dynamos_cache().generated_code_metadata.get(outer)
        self.code = outers.code if outers else outer  # the user's own function
        self._recipe = outer, line, *arguments

    @functools.cached_property
    def _real(self) -> Any:
        cache = _dynamos_cache()
        return cache.generated_code_metadata[cache.generate(*self._recipe)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def make(bound: BoundEntry, resume: Resume, lines: Lines) -> types.CodeType:
    cache, outer = _dynamos_cache(), bound.frame.code
    writers_line = outer.co_firstlineno + resume.line
    line = lines.here(writers_line)
    arguments = bound.decode(resume.arguments)
    # As in Dynamo, all that resume at one point share one code object, and so its compiled frames.
    known = _made_from(outer)
    if (key := tuple(arguments[1:])) not in known:
        fields = {name: bound.decode(value) for name, value in resume.fields.items()}
        fields |= {name: f"{resume.fields[name]}{line}" for name in NAME_FIELDS if name in fields}
        code = lines.moved(outer.replace(co_firstlineno=writers_line, **fields))
        notes = _Notes(outer, line, arguments)
        known[key] = _made_from(notes.code).setdefault(code, code)
        if known[key] is code:
            cache.generated_code_metadata[code] = notes
    return known[key]


def _made_from(code: types.CodeType) -> dict[Any, types.CodeType]:
    table = _dynamos_cache().cache
    if code not in table:
        table[code] = {}
    made: dict[Any, types.CodeType] = table[code]
    return made
