"""One frame's lookup, and on a miss its trace and its store."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import torch

from compile_cache.collector import collection_paused
from compile_cache.hooks import attention_order
from compile_cache.hooks import trace as structured_trace
from compile_cache.hooks.compiling import SHARED_STORAGE, Graph, name_of_code
from compile_cache.hooks.frames import dynamism, graphs, key, loading, policy, recording
from compile_cache.hooks.frames.entry import FILE, KIND, Changed, Entry, untraced
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.recording import Recording
from compile_cache.hooks.frames.scene import Scene
from compile_cache.hooks.keying import dependencies
from compile_cache.hooks.keying.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.lookup import Candidate, Lookup
from compile_cache.protocol.parts import Parts
from compile_cache.session import Session

_WRAPPERS = ("inner", "wrapper", "wrapped", "wrapped_func", "wrapped_fn", "decorate_context")


def compile_frame(session: Session, frame: Frame, trace_it: Callable[[], Any], box: Any) -> Any:
    structured_trace.listen()
    lookup = Lookup(session, KIND, _function_name(frame))
    with lookup.cost.span():
        expected = None
        # Holds what the backend depends on outside any graph's own compile, as its first passes do.
        outside = Graph(Lookup(session, "aot", ""))
        with lookup.absorbing():
            if session.settings.frames is None:
                policy.check_release()
            key.check_can_skip_tracing(frame)
            with collection_paused(), recording.into(None), _as_while_compiling(frame):
                describer = Describer(before_tracing=True)
                if lookup.set_key(lambda: key.parts(frame, describer)):
                    outside.watched = describer.watched
                    result, expected = _look_up(lookup, frame)
                    if result:
                        return result
        if lookup.key is None:
            lookup.no_hit()
            with recording.into(None):
                return trace_it()
        lookup.stop_clock()
        return _trace(lookup, frame, trace_it, box, expected, outside)


def _function_name(frame: Frame) -> str:
    code = frame.code
    if code.co_name in _WRAPPERS and code.co_freevars:
        for name in ("fn", "func", "f"):
            if callable(inner := frame.locals.get(name)):
                is_module = isinstance(inner, torch.nn.Module)
                return f"{type(inner).__name__}.forward" if is_module else _name_of(inner)
    return name_of_code(code)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


@contextmanager
def _as_while_compiling(frame: Frame) -> Iterator[None]:
    """What PyTorch's loaders and guard builders expect around them."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    context = torch._guards.TracingContext(torch._subclasses.FakeTensorMode(shape_env=ShapeEnv()))
    context.traced_code.append(frame.code)
    with torch._guards.tracing(context):
        yield


def _resolver(lookup: Lookup, frame: Frame) -> Callable[[str], Parts]:
    def resolve(name: str) -> Parts:
        with torch._inductor.config.patch(frame.backend.config):
            return dependencies.resolve(Graph(Lookup(lookup.session, "aot", "")), name)

    return resolve


def _look_up(lookup: Lookup, frame: Frame) -> tuple[Any, tuple[Candidate, Scene] | None]:
    """Dynamo's result on a hit. In verify mode, the entry that would have been installed."""
    ledger = lookup.session.ledger
    most_agreed = -1.0
    for candidate in lookup.candidates(_resolver(lookup, frame)):
        with lookup.absorbing():
            entry = msgspec.msgpack.decode(candidate.files[FILE], type=Entry)
            try:
                scene = loading.check(frame, entry)
                if lookup.session.settings.mode == "verify":
                    with dynamism.observing(scene, for_good=False):
                        return None, (candidate, scene)
                with ledger.untimed(), _as_pytorch_compiles(frame):
                    result = loading.install(scene, lookup)
            except Changed as change:
                if change.agreed > most_agreed:
                    lookup.miss_reason, most_agreed = str(change), change.agreed
                continue
            lookup.hit(candidate)
            return result, None
    return None, None


@contextmanager
def _as_pytorch_compiles(frame: Frame) -> Iterator[None]:
    """Jobs ask to be told of compiles, to pause their watchdogs for instance."""
    dynamo = torch._dynamo
    trigger = dynamo.callback.CallbackTrigger.DYNAMO
    with dynamo.callback_handler.install_callbacks(trigger, str(frame.compile_id)):
        yield


def _trace(
    lookup: Lookup,
    frame: Frame,
    trace_it: Callable[[], Any],
    box: Any,
    expected: tuple[Candidate, Scene] | None,
    outside: Graph,
) -> Any:
    recorded = Recording(lookup.function, watch_backend=lambda: dependencies.watching(outside))
    start = time.perf_counter()
    result = None
    try:
        with recording.into(recorded):
            result = trace_it()
        return result
    except torch._dynamo.exc.Unsupported as refusal:
        if not (frame.one_graph or box is None or box.error_on_graph_break):
            result = _as_skip(refusal)
        raise
    finally:
        seconds = time.perf_counter() - start - recorded.backend_seconds
        if result is not None:
            with lookup.absorbing(), recording.into(None), _as_while_compiling(frame):
                if outside.unstorable:
                    raise outside.unstorable
                _save(lookup, frame, recorded, result, seconds, expected, outside.dependencies)
        if expected:
            lookup.hit(expected[0], used=False)
        lookup.no_hit()


def _as_skip(refusal: Any) -> Any:
    """What Dynamo is about to make of it."""
    result = torch._dynamo.types.ConvertFrameReturn()
    result.frame_exec_strategy = refusal.frame_exec_strategy or result.frame_exec_strategy
    result.apply_to_code = getattr(refusal, "apply_to_code", True)
    return result


def _save(
    lookup: Lookup,
    frame: Frame,
    recorded: Recording,
    result: Any,
    seconds: float,
    expected: tuple[Candidate, Scene] | None,
    relied_on: dict[str, Parts],
) -> None:
    from compile_cache.hooks.frames import comparison, saving

    if recorded.obstacle:
        raise recorded.obstacle
    if recorded.backend_failed:
        raise untraced("its backend failed", "See PyTorch's warning.")
    needed = [traced.graph for traced in recorded.trace.graphs] if result.guarded_code else []
    for graph in needed:
        graphs.check_is_cached(graph, lookup.parts)
    entry, programs = saving.make_entry(frame, recorded.trace, result)
    if expected:
        if difference := comparison.difference(expected[1], entry, programs):
            lookup.mismatch(expected[0], f"tracing it again gave {difference} than is stored")
        return
    resolve = _resolver(lookup, frame)
    relied_on |= {name: resolve(name) for g in needed for name in graphs.keyed_dependencies(g)}
    if attention_order.has_changed_since(lookup.parts):
        relied_on[attention_order.SETTLED] = resolve(attention_order.SETTLED)

    def store_once_all_are_held() -> None:
        if all(graph.shape_guards is not None for graph in needed):
            with lookup.storing():
                _store(lookup, entry, programs, seconds, relied_on)

    # A training graph is stored only after its backward has compiled.
    for graph in needed:
        graph.when_held = store_once_all_are_held
    store_once_all_are_held()


def _store(
    lookup: Lookup,
    entry: Entry,
    programs: list[list[Graph]],
    seconds: float,
    relied_on: dict[str, Parts],
) -> None:
    needed = [graph for program in programs for graph in program]
    if any(graph.dependencies.get(SHARED_STORAGE) for graph in needed):
        raise untraced("it writes to inputs that share storage")
    for program, its_graphs in zip(entry.programs, programs, strict=True):
        program.graphs = [(graph.lookup.ref.key, graph.shape_guards or "") for graph in its_graphs]
    condition = (
        entry.findings,
        entry.rewritten and entry.rewritten.shape_guards,
        [place.dynamism for place in entry.places],
    )
    lookup.store(
        {FILE: msgspec.msgpack.encode(entry)},
        seconds + sum(graph.lookup.compile_seconds for graph in needed),
        condition=opaque(msgspec.msgpack.encode(condition)),
        dependencies=relied_on,
        needs=[graph.lookup.ref for graph in needed],
    )
