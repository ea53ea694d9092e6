"""Notes what a trace makes: its graphs, globals, resume functions, dynamic sizes and guards."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import patching
from compile_cache.hooks.frames.record import recording
from compile_cache.hooks.frames.record.recording import current


def install(dynamo: ModuleType) -> None:
    output = dynamo.output_graph.OutputGraph
    patching.wrap(output, "init_ambient_guards", _init_ambient_guards)
    patching.wrap(output, "install_global_unsafe", _install_global_unsafe)
    patching.wrap(output, "call_user_compiler", _call_user_compiler)
    patching.wrap(dynamo.convert_frame, "trace_frame", _trace_frame)
    patching.wrap(dynamo.convert_frame, "compile_frame", _compile_frame)
    patching.wrap(dynamo.resume_execution.ContinueExecutionCache, "lookup", _lookup_resume)
    patching.wrap(dynamo.pgo, "update_automatic_dynamic", _update_automatic_dynamic)
    patching.wrap(dynamo.guards.CheckFunctionManager, "build_guards", _build_guards)


def _trace_frame(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if active := current.recording:
        active.trace.start_over()
    return original(*args, **kwargs)


def _init_ambient_guards(original: patching.Original, self: Any) -> None:
    if active := current.recording:
        active.trace.outputs.append(self)
        active.trace.code_lists.append(self.tracing_context.traced_code)
    original(self)


def _install_global_unsafe(original: patching.Original, self: Any, name: str, value: Any) -> None:
    original(self, name, value)
    if active := current.recording:
        active.trace.added_globals[name] = value


def _compile_frame(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    output = original(*args, **kwargs)
    if active := current.recording:
        active.trace.code = output.bytecode
    return output


def _call_user_compiler(
    original: patching.Original, self: Any, gm: Any, example_inputs: Any
) -> Any:
    return call_backend(lambda: original(self, gm, example_inputs), gm, example_inputs)


def call_backend(call: Callable[[], Any], gm: Any, inputs: Any) -> Any:
    if (active := current.recording) is None:
        return call()
    try:
        with recording.into(None, paused=active), active.watch_backend():
            own = active.run_own_backend
            return own(active, call, gm, inputs) if own else call()
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception:
        active.backend_failed = True
        raise


def _lookup_resume(
    original: patching.Original, cls: Any, code: Any, lineno: int, *args: Any
) -> Any:
    resumed = original(cls, code, lineno, *args)
    # It calls itself for the code that a resume function was made from.
    if (active := current.recording) and any(code is own for own in active.trace.code_lists[-1]):
        active.trace.resumes.append((resumed, code, args))
    return resumed


def _update_automatic_dynamic(
    original: patching.Original, tx: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    seen = original(tx, name, *args, **kwargs)
    if active := current.recording:
        active.trace.dynamism[name] = seen
    return seen


def _build_guards(
    original: patching.Original, self: Any, sorted_guards: Any, *args: Any, **kw: Any
) -> Any:
    # With a filter, Dynamo builds them all first, and then those that are kept.
    if (active := current.recording) and not active.trace.final_guards:
        active.trace.final_guards = list(sorted_guards)
    return original(self, sorted_guards, *args, **kw)
