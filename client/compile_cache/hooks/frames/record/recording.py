"""Collects what one trace read and made, as the `watch_` hooks see it."""

import functools
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from compile_cache.core.stats import StatsRecorder
from compile_cache.errors import Bypass, without_frames
from compile_cache.hooks import compiling

if TYPE_CHECKING:
    from compile_cache.hooks.frames.record.graphs import Contents, TracedGraph


class FoldedCall(NamedTuple):
    """Records a call that Dynamo constant-folded."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # A function under `assume_constant_result` gave this answer, and must give it again.
    assumed: bool | None = None


class Import(NamedTuple):
    module: str
    taken: tuple[str, ...]
    variables: int  # how many variables the trace had made by then


@dataclass
class ExecutedCall:
    """Records a call of the user's code that really ran."""

    code: types.CodeType
    arguments: tuple[Any, ...]
    # For a getter, this holds the object and the attribute's name.
    attribute: tuple[Any, str] | None = None
    # For any other call, this is all that it could read as it started, or why that is not known.
    reads: dict[str, str] | Bypass | None = None


class OptimizerChange(NamedTuple):
    optimizer: Any
    # This maps a group's number to its arguments for `_init_group`. With None, only the parameters
    # were pinned.
    calls: dict[int, Any] | None


class FileOpened:
    """A call that Dynamo made for the traced code opened a file."""


class WalkedSet(NamedTuple):
    # The source is None for a set that the trace made or changed.
    source: Any
    items: list[Any]


@dataclass
class Trace:
    """Holds what one frame's trace read and made.

    Dynamo starts over at each graph break that it finds. What it read on the way still counts, as
    it decided where the breaks are; what it made does not.
    """

    # These two gain an item each time that Dynamo starts over.
    outputs: list[Any] = field(default_factory=list)
    code_lists: list[list[types.CodeType]] = field(default_factory=list)
    # This lists, in order, each source that was read, every guard, even those that Dynamo then
    # dropped, and the events above.
    timeline: list[Any] = field(default_factory=list)
    reads: dict[Any, Any] = field(default_factory=dict)  # the value that each source gave
    variables: list[Any] = field(default_factory=list)
    # Something was computed from these integers, of which one may be an id().
    operands: set[int] = field(default_factory=set)
    # Methods of these tensor subclasses and hoisted classes really ran, so they are keyed whole.
    ran_classes: dict[type, None] = field(default_factory=dict)
    # Dynamo keeps the answer of each of these functions in a global of that name.
    assumed: dict[str, Any] = field(default_factory=dict)
    # PyTorch's own code asked the user's `__getattr__` for these names.
    asked_by_pytorch: set[str] = field(default_factory=set)
    loaded_a_module: bool = False  # whether an import statement ran a module's code
    _noted: set[Any] = field(default_factory=set)
    dynamism: dict[str, Any] = field(default_factory=dict)
    added_globals: dict[str, Any] = field(default_factory=dict)
    # Each item is a resume function's code, and the code and arguments that it was made from.
    resumes: list[tuple[Any, ...]] = field(default_factory=list)
    graphs: "list[TracedGraph]" = field(default_factory=list)
    # A backend of the program's own was given these graphs, under these Inductor options.
    handed_over: "list[Contents]" = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    code: types.CodeType | None = None  # the rewritten code, before any bytecode hook
    # The compiled frame checks these guards on every call, unless the job filters them.
    final_guards: list[Any] = field(default_factory=list)

    def note_once(self, identity: Any, event: Any) -> None:
        if identity not in self._noted:
            self._noted.add(identity)
            self.timeline.append(event)

    def events(self, kind: type) -> list[Any]:
        return [event for event in self.timeline if isinstance(event, kind)]

    def start_over(self) -> None:
        self.resumes, self.graphs, self.handed_over = [], [], []
        added = self.added_globals.items()
        self.added_globals = {
            name: value
            for name, value in added
            if isinstance(value, type) or not (callable(value) or type(value) is types.CodeType)
        }

    @property
    def contents(self) -> "list[Contents]":
        return [*self.handed_over, *(graph.contents for graph in self.graphs)]

    @property
    def output(self) -> Any:
        return self.outputs[-1]

    @functools.cached_property
    def import_aliases(self) -> dict[str, str]:
        return {k: v for output in self.outputs for k, v in output.import_sources.items()}


@dataclass
class Recording:
    """Holds a frame's trace while Dynamo runs, with any failure."""

    function: str
    recorder: StatsRecorder
    trace: Trace = field(default_factory=Trace)
    # This surrounds each call of the backend.
    watch_backend: Callable[[], AbstractContextManager[Any]] = nullcontext
    # This calls a backend of the program's own, under a torch function mode that watches it.
    run_own_backend: Callable[..., Any] | None = None
    backend_mode: Any = None
    backend_failed: bool = False
    obstacle: Exception | None = None  # why the frame cannot be stored

    def on_graph(self, graph: Any, gm: Any, inputs: Any) -> Callable[[Any], None] | None:
        from compile_cache.hooks.frames.record import graphs

        with absorbing(self):
            options = graphs.changed_options(self.trace.options)
            traced = graphs.TracedGraph(graph, graphs.contents_of(gm, inputs), options)
            self.trace.graphs.append(traced)
            return functools.partial(setattr, traced, "compiled")
        return None

    def outside_backend(self) -> AbstractContextManager[Any]:
        modes = torch.overrides
        if self.backend_mode and modes._get_current_function_mode() is self.backend_mode:
            return modes._pop_mode_temporarily()  # type: ignore[no-any-return]
        return nullcontext()


class _Current(threading.local):
    recording: Recording | None = None


current = _Current()


@contextmanager
def into(recording: Recording | None, *, paused: Recording | None = None) -> Iterator[None]:
    """Sets this thread's recording. It is `paused` for the backend, which does its own tracing."""
    outer = current.recording, compiling.current.frame
    current.recording, compiling.current.frame = recording, paused
    try:
        yield
    finally:
        current.recording, compiling.current.frame = outer


@contextmanager
def absorbing(recording: Recording) -> Iterator[None]:
    """Keeps a fault in watching a trace from Dynamo, and stops the frame from being stored."""
    try:
        with recording.recorder.timing("client_seconds"):
            yield
    except Exception as error:
        recording.obstacle = recording.obstacle or without_frames(error)
