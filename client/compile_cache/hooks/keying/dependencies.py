"""What a compile was found to depend on, and each dependency's value in this process."""

from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache.errors import Bypass, without_frames
from compile_cache.hooks import attention_order, toolchain
from compile_cache.hooks.compiling import HOST, SHARED_STORAGE, Graph
from compile_cache.hooks.keying import compiler_changes, operator_rules, process_groups
from compile_cache.hooks.keying.values import Describer
from compile_cache.protocol.parts import Parts


def describer_for(graph: Graph) -> Describer:
    decompositions = graph.backend.get("decompositions")
    return Describer(before_tracing=graph.lookup.kind == "aot", decompositions=decompositions)


def resolve(graph: Graph, name: str) -> Parts:
    kind, _, subject = name.partition(" ")
    if name == HOST:
        return toolchain.host_parts()
    if name in attention_order.NAMES:
        return attention_order.resolve(name)
    if kind == "operator":
        describer = describer_for(graph)
        describer.operators.add(subject)
        return operator_rules.reached_parts(describer)
    if kind == "change":
        return compiler_changes.whole_parts(subject, describer_for(graph))
    if kind == "group":
        return process_groups.group_parts(subject)
    if name == SHARED_STORAGE:
        return graph.shared_storage
    if name == process_groups.NAMES:
        return process_groups.name_parts(graph.groups)
    raise LookupError(f"this client cannot check the dependency {name!r}")


def start_watching(graph: Graph) -> None:
    """Each change to the compiler that the key only outlines becomes a dependency if it runs."""

    def on_run(subject: str, is_certain: bool) -> None:
        record(graph, f"change {subject}", unless_unkeyable=not is_certain)

    graph.watch.start(graph.watched, on_run)


@contextmanager
def watching(graph: Graph) -> Iterator[None]:
    try:
        start_watching(graph)
        yield
    finally:
        graph.watch.stop()


def record(graph: Graph, name: str, *, unless_unkeyable: bool = False) -> None:
    """Never raises: it runs in the middle of the job's compile."""
    if name in graph.keyed or name in graph.dependencies:
        return
    graph.dependencies[name] = {}  # resolving it may reach it again
    with graph.lookup.session.ledger.timing("client_seconds"):
        try:
            graph.dependencies[name] = resolve(graph, name)
        except Exception as error:
            if unless_unkeyable and isinstance(error, Bypass):
                del graph.dependencies[name]
            else:
                graph.unstorable = without_frames(error)
