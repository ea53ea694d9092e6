"""Notes what really runs while Dynamo traces a frame, as opposed to what Dynamo interprets."""

from types import ModuleType
from typing import Any

from compile_cache.hooks import patching
from compile_cache.hooks.frames.record import observer, recording
from compile_cache.hooks.frames.record.recording import current


def install(dynamo: ModuleType) -> None:
    patching.wrap(dynamo.convert_frame, "trace_frame", _trace_frame)
    # What these run is in the graph, and so in its key.
    patching.wrap(dynamo.utils, "run_node", _unobserved)
    patching.wrap(dynamo.output_graph.OutputGraph, "call_user_compiler", _unobserved)
    # These only rewrite bytecode, and take three times as long under a trace function.
    patching.wrap(dynamo.resume_execution.ContinueExecutionCache, "generate", _unobserved)
    patching.wrap(dynamo.symbolic_convert, "cleaned_instructions", _unobserved)
    patching.wrap(dynamo.symbolic_convert, "livevars_analysis", _unobserved)


def _trace_frame(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return _unobserved(original, *args, **kwargs)
    stop = None
    with recording.absorbing(active):
        from compile_cache.hooks.frames.record.executed import Listener

        listener = Listener(active)
        stop = observer.start(listener)
    try:
        return original(*args, **kwargs)
    finally:
        if stop is not None:
            listener.outermost = None  # it holds this frame, which holds the listener
            with recording.absorbing(active):
                stop()


def _unobserved(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    with observer.paused():
        return original(*args, **kwargs)
