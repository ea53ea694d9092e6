"""Answers `aot_compile` from the cache, or lets it trace and stores that."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
import wrapt

from compile_cache.core.lookup import Lookup
from compile_cache.core.session import current as current_session
from compile_cache.hooks import boundary, layers, patching
from compile_cache.hooks.frames import backends
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.record import recording, watch_output
from compile_cache.hooks.graph_key import change_reach

if TYPE_CHECKING:
    from compile_cache.hooks.frames.check.bound_entry import BoundEntry


class _Thread(threading.local):
    # While a hit is put together, this stands in for the result of tracing.
    captured: Any = None


_thread = _Thread()


def install(module: ModuleType) -> None:
    patching.expect(module.convert_frame, "_get_frame", "mod", "args", "kwargs")
    patching.expect(module.convert_frame.GraphCaptureOutput, "build_guards", "self", "code")
    patching.wrap(module.convert_frame, "fullgraph_capture", _fullgraph_capture)
    patching.wrap(module, "aot_compile_fullgraph", _aot_compile_fullgraph)


def _fullgraph_capture(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    return _thread.captured or original(*args, **kwargs)


def _in_place_of(backend: Any, call: Callable[..., Any]) -> Any:
    """Returns a proxy, since PyTorch goes by the backend's class and attributes."""
    return wrapt.FunctionWrapper(backend, lambda _, __, args, kwargs: call(*args, **kwargs))


def _aot_compile_fullgraph(
    original: patching.Original,
    model: Any,
    example_inputs: Any,
    hooks: Any,
    backend: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    change_reach.give_up()
    active = current_session()
    session = active and active.settings.frames is not False and layers.session_for("frame")
    frame = session and _frame_of(model, example_inputs, hooks, backend)
    if not (session and frame):
        with recording.into(None):
            return original(model, example_inputs, hooks, backend, *args, **kwargs)
    from compile_cache.hooks.frames import flow
    from compile_cache.hooks.frames.load import captures

    def watched(gm: Any, inputs: Any) -> Any:
        compiled = watch_output.call_backend(lambda: backend(gm, inputs), gm, inputs)
        if traced := recording.current.recording:
            traced.trace.added_globals[gm._backend_id] = compiled
        return compiled

    def trace_it() -> Any:
        proxy = _in_place_of(backend, watched)
        return original(model, example_inputs, hooks, proxy, *args, **kwargs)

    def load(bound: "BoundEntry", lookup: Lookup) -> Any:
        function = torch._dynamo.convert_frame.get_traced_fn(model)[0]
        _thread.captured, compiled = captures.rebuild(bound, lookup, function)
        try:
            proxy = _in_place_of(backend, lambda gm, inputs: compiled)
            assemble = boundary.unrecorded(original)
            artifact = assemble(model, example_inputs, hooks, proxy, *args, **kwargs)
        finally:
            _thread.captured = None
        lookup.check_unspoiled()
        if backends.current.framework:
            backends.current.framework.finish_hit(artifact)
        return artifact

    dynamic = args[0] if args else kwargs.get("dynamic")
    enable = torch._dynamo.eval_frame.set_enable_dynamic
    with nullcontext() if dynamic is None else enable(dynamic):
        return flow.compile_frame(session, frame, trace_it, load)


def _frame_of(model: Any, example_inputs: Any, hooks: Any, backend: Any) -> Frame | None:
    try:
        found = torch._dynamo.convert_frame._get_frame(model, *example_inputs)
    except (TypeError, RuntimeError):  # the job's own mistake, which PyTorch will report
        return None
    return Frame(
        code=found.code,
        globals=found.globals,
        locals=dict(found.locals),
        closure=found.closure,
        compiler=backend,
        one_graph=True,
        hooks=hooks,
        is_ahead_of_time=True,
    )
