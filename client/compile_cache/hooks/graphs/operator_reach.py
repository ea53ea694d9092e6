"""Records the custom operators that a compile reaches, whoever calls them and however.

Operators are intercepted only while a graph compiles, so that eager calls cost nothing.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from compile_cache.hooks import patching

_CALL_METHODS = (
    ("OpOverload", "__call__"),
    ("OpOverload", "redispatch"),
    ("OpOverloadPacket", "__call__"),
)
# This lists each method's class, its name, and the function to put back after compiling.
_intercepted: list[tuple[type, str, Any]] = []
_lock = threading.Lock()
_compiles = 0


def install(module: ModuleType) -> None:
    for class_name, method in _CALL_METHODS:
        patching.expect(patching.expect(module, class_name), method)


@contextmanager
def recording() -> Iterator[None]:
    global _compiles
    with _lock:
        _compiles += 1
        if _compiles == 1:
            _intercept()
    try:
        yield
    finally:
        with _lock:
            _compiles -= 1
            while _intercepted and not _compiles:
                setattr(*_intercepted.pop())


def _intercept() -> None:
    import torch

    from compile_cache.hooks import compiling
    from compile_cache.hooks.graph_key import operators
    from compile_cache.hooks.graphs.graph import Graph

    def intercepting(call: Any) -> Any:
        def intercepted(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
            inner = compiling.innermost(Graph)
            if inner and inner.lookup.finished and id(operator) not in inner.dependencies.operators:
                inner.dependencies.operators.add(id(operator))
                if operators.is_custom(name := operators.name_of(operator)):
                    # The AOTAutograd entry depends on it too, not only the Inductor graph.
                    for graph in compiling.current.graphs:
                        if isinstance(graph, Graph) and graph.lookup.key:
                            graph.dependencies.record(f"operator {name}")
            return call(operator, *args, **kwargs)

        return intercepted

    for class_name, method in _CALL_METHODS:
        owner = getattr(torch._ops, class_name)
        _intercepted.append((owner, method, call := getattr(owner, method)))
        setattr(owner, method, intercepting(call))
