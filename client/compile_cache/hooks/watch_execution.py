"""Notes what really runs while Dynamo traces a frame, as opposed to what Dynamo interprets."""

from types import ModuleType
from typing import Any

from compile_cache.hooks import seams
from compile_cache.hooks.frames import observer, recording
from compile_cache.hooks.frames.recording import current


def install(dynamo: ModuleType) -> None:
    seams.wrap(dynamo.convert_frame, "trace_frame", _trace_frame)
    # What these run is in the graph, and so in its key.
    seams.wrap(dynamo.utils, "run_node", _unobserved)
    seams.wrap(dynamo.output_graph.OutputGraph, "call_user_compiler", _unobserved)


def _trace_frame(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return _unobserved(original, *args, **kwargs)
    stop = None
    with recording.absorbing(active):
        from compile_cache.hooks.frames.executed import Listener

        listener = Listener(active)
        stop = observer.start(listener)
    try:
        return original(*args, **kwargs)
    finally:
        if stop is not None:
            listener.outermost = None  # it holds this frame, which holds the listener
            with recording.absorbing(active):
                stop()


def _unobserved(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    with observer.paused():
        return original(*args, **kwargs)
