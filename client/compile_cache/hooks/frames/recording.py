"""What one trace read, as `dynamo_watch` sees it."""

import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compile_cache.hooks.compiling import Graph
    from compile_cache.hooks.frames.graphs import TracedGraph


@dataclass
class Attempt:
    """Dynamo starts over at each graph break that it finds, and only its last attempt counts."""

    output: Any = None
    traced_code: list[types.CodeType] = field(default_factory=list)
    added_globals: dict[str, Any] = field(default_factory=dict)
    # Each source that was read, and every guard, even those that Dynamo then dropped.
    reads: dict[Any, Any] = field(default_factory=dict)
    guards: list[Any] = field(default_factory=list)
    variables: list[Any] = field(default_factory=list)
    questions: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = field(default_factory=list)
    dynamism: dict[str, Any] = field(default_factory=dict)
    resumes: list[tuple[types.CodeType, types.CodeType, int, tuple[Any, ...]]] = field(
        default_factory=list
    )
    graphs: "list[TracedGraph]" = field(default_factory=list)
    # Those that the compiled frame checks on every call.
    final_guards: list[Any] = field(default_factory=list)

    @property
    def import_aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = self.output.import_sources
        return aliases


@dataclass
class Recording:
    function: str
    attempt: Attempt = field(default_factory=Attempt)
    backend_seconds: float = 0.0
    backend_failed: bool = False
    # Why the frame cannot be stored.
    obstacle: Exception | None = None


class _Current(threading.local):
    recording: Recording | None = None
    # While the backend runs, whose own tracing is no part of the frame's.
    paused: Recording | None = None


current = _Current()


@contextmanager
def into(recording: Recording | None, *, paused: Recording | None = None) -> Iterator[None]:
    outer = current.recording, current.paused
    current.recording, current.paused = recording, paused
    try:
        yield
    finally:
        current.recording, current.paused = outer


@contextmanager
def absorbing(recording: Recording) -> Iterator[None]:
    """A fault in watching a trace must not reach Dynamo."""
    try:
        yield
    except Exception as error:
        recording.obstacle = recording.obstacle or error.with_traceback(None)


def note_graph(graph: "Graph", gm: Any, inputs: Any) -> "TracedGraph | None":
    if recording := current.paused:
        from compile_cache.hooks.frames import graphs

        with absorbing(recording):
            recording.attempt.graphs.append(graphs.inspect(graph, gm, inputs))
            return recording.attempt.graphs[-1]
    return None
