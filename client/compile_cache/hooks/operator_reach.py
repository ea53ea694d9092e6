"""Records the custom operators that a compile reaches, whoever calls them and however.

Operators are intercepted only while a graph compiles, so that eager calls cost nothing.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from compile_cache.hooks import seams

_ENTRANCES = (
    ("OpOverload", "__call__"),
    ("OpOverload", "redispatch"),
    ("OpOverloadPacket", "__call__"),
)
# Each entrance's class, method and the function that it has when nothing compiles.
_entrances: list[tuple[type, str, Any]] = []
_lock = threading.Lock()
_compiles = 0


def install(module: ModuleType) -> None:
    for class_name, method in _ENTRANCES:
        seams.expect(seams.expect(module, class_name), method)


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
            while _entrances and not _compiles:
                setattr(*_entrances.pop())


def _intercept() -> None:
    import torch

    from compile_cache.hooks import compiling
    from compile_cache.hooks.keying import dependencies, operators

    def intercepting(call: Any) -> Any:
        def intercepted(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
            graphs = compiling.open_graphs()
            if graphs and not graphs[-1].loading and id(operator) not in graphs[-1].operators_seen:
                graphs[-1].operators_seen.add(id(operator))
                if operators.is_custom(name := operators.name_of(operator)):
                    # For the AOTAutograd entry too, of which an Inductor graph is part.
                    for graph in graphs:
                        if graph.lookup.key:
                            dependencies.record(graph, f"operator {name}")
            return call(operator, *args, **kwargs)

        return intercepted

    for class_name, method in _ENTRANCES:
        owner = getattr(torch._ops, class_name)
        _entrances.append((owner, method, call := getattr(owner, method)))
        setattr(owner, method, intercepting(call))
