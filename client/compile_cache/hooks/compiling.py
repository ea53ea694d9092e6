"""The graphs that are being looked up or compiled right now, and what each has learned."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch

from compile_cache.bundle import Files
from compile_cache.hooks.change_reach import Watch
from compile_cache.hooks.frames import recording
from compile_cache.lookup import Candidate, Lookup
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.parts import Parts

# Names of dependencies.
HOST = "host"
SHARED_STORAGE = "shared storage"

_PASSES_ARGUMENTS_ON = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


@dataclass(eq=False)
class Graph:
    """One graph in one layer, from its lookup to its store."""

    lookup: Lookup
    # True while PyTorch loads a candidate; False once it compiles.
    loading: bool = True
    # The candidate last handed to PyTorch, and its unpickled entry.
    offered: tuple[Candidate, Any] | None = None
    # In verify mode, the hit that the compile is to be compared with.
    expected: tuple[Candidate, Any] | None = None
    # This process's names for the graph's process groups, in the key's order.
    groups: list[str] = field(default_factory=list)
    # The symbolic sizes among the inputs: their values in this call, and their names.
    hints: list[int] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    # Custom operators and the like that the key covers, by their names as dependencies.
    keyed: set[str] = field(default_factory=set)
    # Where inputs that share storage lie in it, which matters only if one is written to.
    shared_storage: Parts = field(default_factory=dict)
    # Changes to the compiler that the key only outlines, and what tells if the compile runs one.
    watched: dict[str, Any] = field(default_factory=dict)
    watch: Watch = field(default_factory=Watch)
    # Makes PyTorch's own key, which a machine without the client would look for.
    make_own_key: Callable[[], str] | None = None
    own_key: str | None = None
    # Learned while compiling.
    operators_seen: set[int] = field(default_factory=set)
    dependencies: dict[str, Parts] = field(default_factory=dict)
    needs: list[Ref] = field(default_factory=list)
    unstorable: Exception | None = None
    # Compile time that hits on lower layers spared this compile.
    reused_seconds: float = 0.0
    # What PyTorch pickled for its own cache folder.
    content: bytes | None = None
    # Stored beside it.
    files: Files = field(default_factory=dict)
    # Objects of this process that the entry refers to by position; see entry_pickle.
    borrowed: list[Any] = field(default_factory=list)

    # Inductor's layer alone.
    is_backward: bool = False
    module: Any = None
    # Of the large Python modules that it generated; see wrapper_bytecode.
    bytecode: dict[str, CodeType] = field(default_factory=dict)

    # AOTAutograd's layer alone: the backend's arguments, and if traced_graphs has wrapped its
    # compilers, the originals.
    backend: dict[str, Any] = field(default_factory=dict)
    unwrapped_backend: dict[str, Any] | None = None
    # True from the start of PyTorch's lookup until it asks for the key.
    wants_key: bool = False
    # True while PyTorch gathers its ingredients for the key.
    keying: bool = False
    ingredients: Any = None
    guards_before: int = 0
    # An Inductor graph that the offered entry names could not be loaded.
    lacks_needed: bool = False
    # Once the cache holds it, what tells its variant from the others.
    shape_guards: str | None = None
    # For the frame that waits to be stored with it.
    when_held: Callable[[], None] | None = None


class Ticket(str):
    """A key that knows its graph.

    PyTorch hands a key from lookup to store, which for a backward graph comes much later. Any key
    that is not a Ticket is not ours, and gets PyTorch's own behaviour.
    """

    graph: Graph

    def __new__(cls, graph: Graph) -> "Ticket":
        ticket = super().__new__(cls, graph.lookup.key)
        ticket.graph = graph
        return ticket

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (self.graph.lookup.key,)


class _Stack(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Graph] = []


_stack = _Stack()


@contextmanager
def working_on(graph: Graph) -> Iterator[Graph]:
    _stack.graphs.append(graph)
    try:
        yield graph
    finally:
        _stack.graphs.pop()
        graph.watch.stop()
        graph.make_own_key = None


def open_graphs() -> list[Graph]:
    return _stack.graphs


def innermost(kind: str | None = None) -> Graph | None:
    graph = _stack.graphs[-1] if _stack.graphs else None
    return graph if graph and kind in (None, graph.lookup.kind) else None


def is_loading() -> bool:
    graph = innermost()
    return bool(graph and graph.loading and graph.offered)


def note_kernel(ref: Ref) -> None:
    if (graph := innermost("fx")) and not graph.loading:
        graph.needs.append(ref)


def function_name() -> str:
    """The user's function that is being compiled, past any decorators."""
    if graph := innermost():
        return graph.lookup.function
    if frame := recording.current.paused:
        return frame.function
    traced = getattr(torch._guards.TracingContext.try_get(), "traced_code", None) or []
    named = [
        code
        for code in traced
        if ~code.co_flags & _PASSES_ARGUMENTS_ON and not code.co_name.startswith("__")
    ] or traced
    return name_of_code(named[0]) if named else "<graph>"


def name_of_code(code: Any) -> str:
    """What follows a graph break is named after its function, and not by Dynamo's own name."""
    resumes = torch._dynamo.resume_execution.ContinueExecutionCache.generated_code_metadata
    if resumed := resumes.get(code):
        line = code.co_firstlineno - resumed.code.co_firstlineno
        return f"{name_of_code(resumed.code)} (resumed at line +{line})"
    return str(getattr(code, "co_qualname", code.co_name))
