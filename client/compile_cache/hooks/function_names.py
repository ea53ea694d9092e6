"""Names the user's function that a lookup is for, as events and manifests show it."""

import inspect
import traceback
from pathlib import Path
from typing import Any

import torch

from compile_cache.hooks import compat, compiling

_PASSES_ARGUMENTS_ON = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_NOT_USERS = (
    "<",
    f"{Path(__file__).parents[1]}/",
    *(f"{Path(file).parent}/" for file in (inspect.__file__, torch.__file__)),
)

_names: dict[object, str] = {}


def being_compiled(*, backward: bool = False) -> str:
    name = _past_decorators(backward)
    return f"{name} (backward)" if backward else remembered(name)


def remembered(name: str) -> str:
    """A backward graph is compiled later, with only its forward's compile id to go by."""
    if compile_id := torch._guards.CompileContext.current_compile_id():
        _names[compile_id] = name
    return name


def in_users_code(code: Any) -> str:
    """Returns the file and line of the code if it is the user's, or else of their call to it.

    A framework's worker has no code of the user's on its stack, and then the library's is named.
    """
    places = [(code.co_filename, code.co_firstlineno)]
    places += [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    for file, line in places:
        if not (file.startswith(_NOT_USERS) or "-packages/" in file):
            return f"{file.removeprefix(f'{Path.cwd()}/')}:{line}"
    _, is_installed, in_library = code.co_filename.rpartition("-packages/")
    return f"{in_library}:{code.co_firstlineno}" if is_installed else ""


def _past_decorators(backward: bool) -> str:
    if compiling.current.graphs:
        return compiling.current.graphs[-1].lookup.function
    if frame := compiling.current.frame:
        return frame.function
    if backward and (name := _names.get(torch._guards.CompileContext.current_compile_id())):
        return name
    traced = getattr(torch._guards.TracingContext.try_get(), "traced_code", None) or []
    named = [
        code
        for code in traced
        if ~code.co_flags & _PASSES_ARGUMENTS_ON and not code.co_name.startswith("__")
    ] or traced
    return of_code(named[0]) if named else "<graph>"


def of_code(code: Any) -> str:
    """Names the code. A resume function is named after the user's function that it continues."""
    resumes = torch._dynamo.resume_execution.ContinueExecutionCache.generated_code_metadata
    if resumed := resumes.get(code):
        line = code.co_firstlineno - resumed.code.co_firstlineno
        return f"{of_code(resumed.code)} (resumed at line +{line})"
    return compat.qualified_name(code)
