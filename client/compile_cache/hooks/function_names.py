"""Names the user's function that a lookup is for, as events and manifests show it."""

import inspect
from typing import Any

import torch

from compile_cache.hooks import compat, compiling

_PASSES_ARGUMENTS_ON = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def being_compiled(*, backward: bool = False) -> str:
    return _past_decorators() + (" (backward)" if backward else "")


def _past_decorators() -> str:
    if compiling.current.graphs:
        return compiling.current.graphs[-1].lookup.function
    if frame := compiling.current.frame:
        return frame.function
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
