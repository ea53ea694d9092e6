"""Notes all that Dynamo reads while it traces a frame, which is more than it puts guards on."""

import re
import time
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import seams
from compile_cache.hooks.frames import recording
from compile_cache.hooks.frames.recording import Attempt, current

_GETTER = re.compile(r"_?(get|is|are|has|current)_\w+|\w+_(enabled|available|count)")


def install(dynamo: ModuleType) -> None:
    output = dynamo.output_graph.OutputGraph
    seams.wrap(output, "init_ambient_guards", _init_ambient_guards)
    seams.wrap(output, "install_global_unsafe", _install_global_unsafe)
    seams.wrap(output, "call_user_compiler", _call_user_compiler)
    seams.wrap(dynamo.convert_frame, "trace_frame", _trace_frame)
    seams.wrap(torch._guards.Source, "make_guard", _make_guard)
    seams.wrap(dynamo.variables.base.VariableTracker, "__init__", _init_variable)
    seams.wrap(dynamo.variables.builder.VariableBuilder, "__call__", _build_variable)
    seams.wrap(dynamo.variables.TorchInGraphFunctionVariable, "call_function", _call_function)
    seams.wrap(dynamo.resume_execution.ContinueExecutionCache, "lookup", _lookup_resume)
    seams.wrap(dynamo.pgo, "update_automatic_dynamic", _update_automatic_dynamic)
    seams.wrap(dynamo.guards.CheckFunctionManager, "build_guards", _build_guards)


def _trace_frame(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    if active := current.recording:
        active.attempt = Attempt()
    return original(*args, **kwargs)


def _init_ambient_guards(original: seams.Original, self: Any) -> None:
    if active := current.recording:
        active.attempt.output = self
        active.attempt.traced_code = self.tracing_context.traced_code
    original(self)


def _install_global_unsafe(original: seams.Original, self: Any, name: str, value: Any) -> None:
    original(self, name, value)
    if active := current.recording:
        active.attempt.added_globals[name] = value


def _call_user_compiler(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return original(*args, **kwargs)
    start = time.perf_counter()
    try:
        with recording.into(None, paused=active):
            return original(*args, **kwargs)
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception:
        active.backend_failed = True
        raise
    finally:
        active.backend_seconds += time.perf_counter() - start


def _make_guard(original: seams.Original, self: Any, fn: Any) -> Any:
    guard = original(self, fn)
    if active := current.recording:
        active.attempt.guards.append(guard)
    return guard


def _init_variable(original: seams.Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if active := current.recording:
        active.attempt.variables.append(self)


def _build_variable(original: seams.Original, self: Any, value: Any) -> Any:
    if active := current.recording:
        active.attempt.reads[self.source] = value
    return original(self, value)


def _call_function(original: seams.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo answers calls such as get_rank() on the spot, mostly without a guard."""
    nodes = len(tx.output.graph.nodes)
    result = original(self, tx, args, kwargs)
    if (active := current.recording) and len(tx.output.graph.nodes) == nodes:
        with recording.absorbing(active):
            if _is_question(self) and all(map(_is_known, (*args, *kwargs.values()))):
                values = tuple(argument.as_python_constant() for argument in args)
                named = {name: value.as_python_constant() for name, value in kwargs.items()}
                active.attempt.questions.append((self.value, values, named))
    return result


def _is_question(variable: Any) -> bool:
    function = variable.value
    return str(getattr(function, "__module__", None)).startswith("torch") and bool(
        _GETTER.fullmatch(getattr(function, "__name__", "")) or variable.can_constant_fold_through()
    )


def _is_known(variable: Any) -> bool:
    """Asking a lazy variable for its value would add guards."""
    is_lazy = issubclass(type(variable), torch._dynamo.variables.LazyVariableTracker)
    return (not is_lazy or variable.is_realized()) and bool(variable.is_python_constant())


def _lookup_resume(original: seams.Original, cls: Any, code: Any, lineno: int, *args: Any) -> Any:
    resumed = original(cls, code, lineno, *args)
    # It calls itself for the code that a resume function was made from.
    if (active := current.recording) and any(code is own for own in active.attempt.traced_code):
        active.attempt.resumes.append((resumed, code, lineno, args))
    return resumed


def _update_automatic_dynamic(
    original: seams.Original, tx: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    seen = original(tx, name, *args, **kwargs)
    if active := current.recording:
        active.attempt.dynamism[name] = seen
    return seen


def _build_guards(
    original: seams.Original, self: Any, sorted_guards: Any, *args: Any, **kw: Any
) -> Any:
    if active := current.recording:
        active.attempt.final_guards = list(sorted_guards)
    return original(self, sorted_guards, *args, **kw)
