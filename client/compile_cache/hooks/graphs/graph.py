"""Holds one graph's state from its lookup to its store, which may come long after its compile."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from compile_cache.core.bundle import Files
from compile_cache.hooks.compiling import Compile, Unpickled
from compile_cache.hooks.graph_key.dependencies import Dependencies
from compile_cache.hooks.graph_key.key import GraphKey


@dataclass(eq=False)
class Graph(Compile):
    """Holds what the two graph layers share. `candidates.py` drives its lookup."""

    key: GraphKey = field(default_factory=lambda: GraphKey(before_tracing=False))
    # In verify mode, this is the hit that the compile is compared with.
    expected: Unpickled | None = None
    content: bytes | None = None  # the pickled entry that is being loaded or saved
    # The entry refers to these objects of this process by position; see entry_pickle.py.
    borrowed: list[Any] = field(default_factory=list)
    is_bundled: bool = False  # the job may ask for it in a bundle; see bundles.py
    pickled: bytes | None = None  # the Inductor entry that hit, which is kept only for a bundle
    # PyTorch would use this key without the client; see exported_artifacts.py.
    pytorch_key: str | None = None
    make_pytorch_key: Callable[[], str] | None = None

    def __post_init__(self) -> None:
        self.dependencies = Dependencies(self.key, self.lookup.session.recorder)

    def set_key(self, make_key: Callable[[], GraphKey]) -> bool:
        """Makes the graph's key. Returns False if that failed."""

        def make_parts() -> dict[str, str]:
            self.key = make_key()
            self.dependencies = Dependencies(self.key, self.lookup.session.recorder)
            return self.key.parts

        return self.lookup.set_key(make_parts)

    def check_storable(self) -> None:
        if error := self.unstorable or self.dependencies.failure:
            raise error

    def close(self) -> None:
        self.dependencies.stop_watching()
        self.make_pytorch_key = None


@dataclass(eq=False)
class InductorGraph(Graph):
    """Tracks a forward, backward or inference graph that Inductor lowers, as an "fx" entry."""

    is_backward: bool = False
    module: Any = None
    # This holds the code of the large modules that Inductor generated; see wrapper_bytecode.py.
    bytecode: dict[str, CodeType] = field(default_factory=dict)

    def close(self) -> None:
        super().close()
        self.module, self.bytecode = None, {}


@dataclass(eq=False)
class AotGraph(Graph):
    """Tracks a Dynamo graph that AOTAutograd traces. Its entry names Inductor graphs by key."""

    key: GraphKey = field(default_factory=lambda: GraphKey(before_tracing=True))
    # These are the backend's arguments, and the originals if traced_graphs.py has wrapped them.
    backend: dict[str, Any] = field(default_factory=dict)
    unwrapped_backend: dict[str, Any] | None = None
    # These were compiled or loaded within it, which a lazy backward is not.
    inner: list[InductorGraph] = field(default_factory=list)
    # These files are stored beside the entry.
    files: Files = field(default_factory=dict)
    # An Inductor graph that the offered entry names could not be loaded.
    lacks_needed: bool = False
    stock_traces_each_time: bool = False  # PyTorch's own cache would never find it
    may_compile_backward: bool = False  # even after a hit; see lazy_backward.py
    guards_before: int = 0  # how many guards on aliasing there were before AOTAutograd began
    # This is set once the cache holds the graph, and tells its variant from the others.
    shape_guards: str | None = None
    # This is called at that moment, so that the frame that waits for the graph can be stored.
    when_held: Callable[[], None] | None = None

    def close(self) -> None:
        super().close()
        self.backend, self.unwrapped_backend = {}, None


class GraphCacheKey(str):
    """Carries a graph through PyTorch's caches, as the key string that the hooks give them.

    PyTorch hands a key from lookup to store. Any other string gets PyTorch's own behaviour.
    """

    graph: Graph

    def __new__(cls, graph: Graph) -> "GraphCacheKey":
        key = super().__new__(cls, graph.lookup.key)
        key.graph = graph
        return key

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (self.graph.lookup.key,)
