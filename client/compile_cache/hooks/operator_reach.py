"""Records the custom operators that a compile reaches, whoever calls them and however.

Operators are intercepted only while a graph compiles, so that eager calls cost nothing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from compile_cache.hooks import seams

_ENTRANCES = (
    ("OpOverload", "__call__"),
    ("OpOverload", "redispatch"),
    ("OpOverloadPacket", "__call__"),
)
_entrances: list[tuple[type, str]] = []


def install(module: ModuleType) -> None:
    for class_name, method in _ENTRANCES:
        owner = seams.expect(module, class_name)
        seams.expect(owner, method)
        _entrances.append((owner, method))


@contextmanager
def recording() -> Iterator[None]:
    """Records for the innermost graph, and for the AOTAutograd entry that it is part of."""
    from compile_cache.hooks import compiling, dependencies, operators

    graphs = list(compiling.open_graphs())
    seen: set[int] = set()

    def intercepting(call: Any) -> Any:
        def intercepted(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(operator) not in seen and not graphs[-1].loading:
                seen.add(id(operator))
                name = operators.name_of(operator)
                if operators.is_custom(name):
                    for graph in graphs:
                        if graph.lookup.key:
                            dependencies.record(graph, f"operator {name}")
            return call(operator, *args, **kwargs)

        return intercepted

    with ExitStack() as stack:
        for owner, method in _entrances:
            call = getattr(owner, method)
            stack.callback(setattr, owner, method, call)
            setattr(owner, method, intercepting(call))
        yield
