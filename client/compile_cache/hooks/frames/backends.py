"""Keys a backend of the program's own, which a frame's hit does not call.

Such a backend may return what Inductor compiled. Under `aot_compile` it may also return a
SerializableCallable, whose bytes are then stored with the frame.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Protocol

from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.graph_key import frameworks
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.bytecode import read_code
from compile_cache.protocol.parts import Parts


class Framework(Protocol):
    """Answers for the backend of a framework whose state is too large to fingerprint."""

    def answers_for(self, backend: Any) -> bool:
        """Tells whether the backend is the framework's own, which reads no tensor's values."""

    def parts(self, backend: Any, describer: Describer) -> Parts:
        """Describes its settings, and all that its own backend reads, unless that is None."""

    def deserialize(self, load: Callable[[], Any]) -> Any:
        """Calls `load`, which gives the backend's stored result, in the context that it needs."""

    def finish_hit(self, artifact: Any) -> None:
        """Does what its own loader does with the result of `aot_compile`."""


class _Thread(threading.local):
    framework: Framework | None = None


current = _Thread()
# Frameworks put these functions into Dynamo only to look on. Each is given by module and name.
onlookers: set[tuple[str, str]] = set()


@contextmanager
def compiling_for(framework: Framework, owner: frameworks.Owner) -> Iterator[None]:
    outer, current.framework = current.framework, framework
    token = frameworks.owner.set(owner)
    try:
        yield
    finally:
        current.framework = outer
        frameworks.owner.reset(token)


def is_answered_for(frame: Frame) -> bool:
    framework = current.framework if frame.has_own_backend else None
    return bool(framework and framework.answers_for(frame.backend.compiler_fn))


class _Describer(Describer):
    def stand_in(self, value: Any) -> Any:
        # These only carry the result, so it does not matter that pickle may run anything.
        if type(value) is FunctionType and value.__name__.endswith("serialize_compile_artifacts"):
            return read_code(value.__code__).meaning
        return super().stand_in(value)


def own_parts(frame: Frame) -> Parts:
    backend, describer = frame.backend, _Describer(before_tracing=True, gpu=frame.gpu)
    return describer.part("the backend", (backend.compiler_fn, backend.kwargs))


def parts(frame: Frame) -> Parts:
    vouched = frame.backend.compiler_fn if is_answered_for(frame) else None
    if vouched and not frame.is_ahead_of_time:
        raise frame_bypass(Refusal.NOT_AHEAD_OF_TIME)
    found = own_parts(frame) if frame.has_own_backend and vouched is None else {}
    if current.framework:
        found |= current.framework.parts(vouched, Describer(before_tracing=True, gpu=frame.gpu))
    return found
