"""Tracks what each thread is compiling, so that a kernel's lookup can find its graph.

It does not import torch, since Triton's hooks use it in jobs that have none.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from compile_cache.core.costs import Stopwatch
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.core.session import Session
from compile_cache.core.worker import WorkerSession
from compile_cache.protocol.entries import Ref


class Unpickled(NamedTuple):
    """Pairs a candidate with the PyTorch cache entry that it holds."""

    candidate: Candidate
    entry: Any


@dataclass(eq=False)
class Compile:
    """Holds what the kernel and autotuning layers may see of a graph, and add to it."""

    lookup: Lookup
    offered: Unpickled | None = None  # the candidate that PyTorch is loading right now
    # A reader of this graph will want these entries too.
    needs: list[Ref] = field(default_factory=list)
    # This starts again once the lookup has its outcome.
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    # PyTorch alone would also have spent this on the graphs within it, and on kernels that hit.
    inner_seconds: float = 0.0
    unstorable: Exception | None = None  # why the result must not be stored

    def compile_seconds(self) -> float:
        return self.stopwatch.stop() + self.inner_seconds

    def close(self) -> None:
        """Lets go of all that could keep a tensor alive, since the key outlives the compile."""


class TracedFrame(Protocol):
    """Stands for a Dynamo frame whose backend is running."""

    function: str

    def on_graph(self, graph: Any, gm: Any, inputs: Any) -> Callable[[Any], None] | None:
        """Notes a graph that reaches AOTAutograd. Returns a callback for the compiled function."""

    def outside_backend(self) -> AbstractContextManager[Any]:
        """Surrounds AOTAutograd, which is no part of a backend of the program's own."""


class _Thread(threading.local):
    def __init__(self) -> None:
        # The outermost comes first: an AOTAutograd graph, and then an Inductor graph within it.
        self.graphs: list[Compile] = []
        self.frame: TracedFrame | None = None


current = _Thread()
C = TypeVar("C", bound=Compile)


@contextmanager
def working_on(graph: Compile) -> Iterator[None]:
    current.graphs.append(graph)
    try:
        yield
    finally:
        current.graphs.pop().close()
        seconds = graph.compile_seconds()
        if current.graphs:
            current.graphs[-1].inner_seconds += graph.lookup.stock_seconds.cold or seconds


def innermost(kind: type[C]) -> C | None:
    graph = current.graphs[-1] if current.graphs else None
    return graph if isinstance(graph, kind) else None


def is_loading() -> bool:
    return bool(current.graphs and current.graphs[-1].offered)


def is_loading_for(session: Session) -> bool:
    """Tells whether a graph is being loaded. A compile worker learns that from the job."""
    return session.loading_graph if isinstance(session, WorkerSession) else is_loading()


def being_lowered() -> Compile | None:
    """Returns the Inductor graph that has missed, and is now being compiled."""
    graph = innermost(Compile)
    return graph if graph and graph.lookup.kind == "fx" and graph.lookup.finished else None
