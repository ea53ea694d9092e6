"""Looks one frame up and, on a miss, traces and stores it."""

import functools
import importlib
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import torch

from compile_cache.core import costs
from compile_cache.core.bundle import Files
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.core.session import Session
from compile_cache.hooks import collective_timeout, compat, function_names, structured_trace
from compile_cache.hooks.frames import key, policy
from compile_cache.hooks.frames.check import dynamism, matching, tensors
from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.check.identities import checksum
from compile_cache.hooks.frames.entry import ARTIFACT, FILE, KIND, Entry, EntryMismatch
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.load import loading
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import graphs, recording
from compile_cache.hooks.frames.record.recording import Recording
from compile_cache.hooks.graph_key import attention_order, dependencies, gpu_key, process_groups
from compile_cache.hooks.graph_key.dependencies import GPU_INDEX, SHARED_STORAGE, Dependencies
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graphs.graph import AotGraph
from compile_cache.hooks.startup import dynamo_names
from compile_cache.hooks.startup.collector import collection_paused, collections_rare
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

_WRAPPERS = ("inner", "wrapper", "wrapped", "wrapped_func", "wrapped_fn", "decorate_context")
# This makes, of a checked entry, what tracing would have returned.
Load = Callable[[BoundEntry, Lookup], Any]


@dataclass
class _Miss:
    """Holds what a frame's lookup leaves for its trace and its store."""

    lookup: Lookup
    frame: Frame
    key: GraphKey
    # In verify mode, this is the entry that would have been installed.
    expected: tuple[Candidate, BoundEntry] | None = None

    def __post_init__(self) -> None:
        # The backend's first passes run outside any graph's own compile, and are watched here.
        self.dependencies = Dependencies(self.key, self.lookup.session.recorder)
        self.made_in_step = process_groups.made_in_step()

    def use_key(self, *, of_this_rank: bool) -> None:
        """Chooses between the key that ranks share and this rank's own.

        A key holds only a few dozen variants, so a frame that differs by rank needs its own.
        """
        rank, world_size = process_groups.rank_and_world_size()
        if world_size > 1:
            own = {"the rank": str(rank)} if of_this_rank else {}
            self.lookup.set_key(lambda: self.key.parts | own)

    def candidates(self) -> Iterator[Candidate]:
        # A function that is compiled ahead of time has one graph, and all of it is stored at once.
        # So others can wait for it. Each rank has its own, lest it wait for what does not fit it.
        if self.frame.is_ahead_of_time:
            self.use_key(of_this_rank=True)
            self.lookup.compile_once(collective_timeout.lease_options())
        yield from self.lookup.candidates(self.resolve)
        shared = self.lookup.key
        self.use_key(of_this_rank=True)
        if self.lookup.key != shared:
            yield from self.lookup.candidates(self.resolve)

    def resolve(self, name: str) -> Parts:
        return _resolve(self.key, self.frame.options, name)


def _resolve(frame_key: GraphKey, options: dict[str, Any], name: str) -> Parts:
    with torch._inductor.config.patch(options):
        return dependencies.resolve(frame_key, name)


def compile_frame(session: Session, frame: Frame, trace_it: Callable[[], Any], load: Load) -> Any:
    structured_trace.listen()
    lookup, miss = Lookup(session, KIND, function_names.remembered(_function_name(frame))), None
    lookup.where = functools.partial(function_names.in_users_code, _own_code(frame))
    with lookup.cost.span(), collections_rare(), ExitStack() as stack:
        stack.callback(lookup.release)
        with lookup.absorbing():
            policy.check_before_tracing(frame, on_any_release=bool(session.settings.frames))
            with collection_paused(), recording.into(None), _as_while_compiling(frame):
                if (miss := _keyed(lookup, frame)) and (result := _look_up(miss, load)):
                    return result
        if miss is None:
            lookup.no_hit()
            with recording.into(None):
                return trace_it()
        lookup.stop_clock()
        return _trace(miss, trace_it)


def _keyed(lookup: Lookup, frame: Frame) -> _Miss | None:
    recorder = lookup.session.recorder
    with recorder.timing("key_seconds"), torch._inductor.config.patch(frame.options):
        gpu_key.choose_libdevice()
        compat.settle_compile_on_one_rank()
        found = key.of(frame)
    return _Miss(lookup, frame, found) if lookup.set_key(lambda: found.parts) else None


def _wrapped_by(frame: Frame) -> Any:
    is_wrapper = frame.code.co_name in _WRAPPERS and frame.code.co_freevars
    inner = (frame.locals.get(name) for name in ("fn", "func", "f") if is_wrapper)
    return next(filter(callable, inner), None)


def _function_name(frame: Frame) -> str:
    if (inner := _wrapped_by(frame)) is None:
        return function_names.of_code(frame.code)
    return (
        f"{type(inner).__name__}.forward" if isinstance(inner, torch.nn.Module) else _name_of(inner)
    )


def _own_code(frame: Frame) -> Any:
    inner = _wrapped_by(frame)
    function = type(inner).forward if isinstance(inner, torch.nn.Module) else inner
    return function.__code__ if type(function) is types.FunctionType else frame.code


def _name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


@contextmanager
def _as_while_compiling(frame: Frame) -> Iterator[None]:
    """Sets up what PyTorch's loaders and guard builders expect around them."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    context = torch._guards.TracingContext(torch._subclasses.FakeTensorMode(shape_env=ShapeEnv()))
    context.traced_code.append(frame.code)
    with torch._guards.tracing(context):
        yield


def _look_up(miss: _Miss, load: Load) -> Any:
    """Returns Dynamo's result on a hit, and otherwise None."""
    lookup, frame, most_agreed = miss.lookup, miss.frame, -1.0
    for candidate in miss.candidates():
        with lookup.absorbing():
            entry = msgspec.msgpack.decode(candidate.files[FILE], type=Entry)
            try:
                bound = matching.bind(frame, entry)
                if lookup.session.settings.mode == "verify":
                    with dynamism.observing(bound, for_good=False):
                        miss.expected = candidate, bound
                        return None
                bound.artifact = candidate.files.get(ARTIFACT, b"")
                with lookup.session.recorder.untimed(), _as_pytorch_compiles(frame):
                    with dynamism.observing(bound):
                        result = load(bound, lookup)
                    loading.mark_static(bound)
            except EntryMismatch as change:
                if change.agreed > most_agreed:
                    lookup.miss_reason, most_agreed = str(change), change.agreed
                continue
            lookup.hit(candidate)
            return result
    return None


@contextmanager
def _as_pytorch_compiles(frame: Frame) -> Iterator[None]:
    """Runs Dynamo's compile callbacks, which jobs use to pause their watchdogs, for instance."""
    dynamo = torch._dynamo
    trigger = dynamo.callback.CallbackTrigger.DYNAMO
    with dynamo.callback_handler.install_callbacks(trigger, str(frame.compile_id)):
        yield


def _trace(miss: _Miss, trace_it: Callable[[], Any]) -> Any:
    from compile_cache.hooks.frames.record import own_backend

    lookup, frame, box = miss.lookup, miss.frame, miss.frame.box
    recorded = Recording(
        lookup.function, lookup.session.recorder, watch_backend=miss.dependencies.watching
    )
    if frame.has_own_backend:
        recorded.run_own_backend = functools.partial(own_backend.run, frame)
    stopwatch = costs.Stopwatch()
    # A trace would import the compiler piece by piece, and slowly, since it is observed.
    with lookup.absorbing(), lookup.session.recorder.untimed(), collection_paused():
        importlib.import_module("torch._inductor.compile_fx")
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
        seconds = stopwatch.stop()
        if result is not None:
            with lookup.absorbing(), recording.into(None), _as_while_compiling(frame):
                _save(miss, recorded, result, seconds + dynamo_names.take_spared_seconds())
        if miss.expected:
            lookup.hit(miss.expected[0], used=False)
        lookup.no_hit()


def _as_skip(refusal: Any) -> Any:
    """Returns the result that Dynamo is about to make of an `Unsupported` exception."""
    result = torch._dynamo.types.ConvertFrameReturn()
    result.frame_exec_strategy = refusal.frame_exec_strategy or result.frame_exec_strategy
    result.apply_to_code = compat.skip_applies_to_code(refusal)
    return result


def _save(miss: _Miss, recorded: Recording, result: Any, seconds: float) -> None:
    from compile_cache.hooks.frames.check import comparison
    from compile_cache.hooks.frames.record import gpu_index, saving

    lookup = miss.lookup
    if obstacle := miss.dependencies.failure or recorded.obstacle:
        raise obstacle
    if recorded.backend_failed:
        raise frame_bypass(Refusal.BACKEND_FAILED)
    if process_groups.made_in_step() != miss.made_in_step:
        raise frame_bypass(Refusal.CHANGES_GROUPS)
    frame, trace = miss.frame, recorded.trace
    skip = None if frame.is_ahead_of_time or result.guarded_code else result
    needed = [] if skip else [traced.graph for traced in trace.graphs]
    for graph in needed:
        graphs.check_is_cached(graph, miss.key)
    entry, named, depends_on_rank = saving.make_entry(frame, trace, skip)
    if miss.expected:
        candidate, bound = miss.expected
        keys = [graph.lookup.ref.key for graph in named]
        if difference := comparison.difference(bound, entry, keys):
            lookup.mismatch(candidate, f"tracing it again gave {difference} than is stored")
        return
    miss.use_key(of_this_rank=depends_on_rank or frame.is_ahead_of_time)
    # The graphs' keys cover these and the frame's does not. Their entries check the rest.
    names = [name for graph in needed for name in sorted(graph.key.covered)]
    names += [f"operator {name}" for it in trace.handed_over for name in sorted(it.operators)]
    files = {}
    if artifact := graphs.serializable_among(trace.added_globals.values(), frame):
        # vLLM stops the compile of a graph once its key shows that it has compiled the like.
        needed = [graph for graph in needed if graph.lookup.finished]
        names += _dependencies_within(needed) + [GPU_INDEX] * (miss.key.gpu is not None)
        files[ARTIFACT] = type(artifact).serialize_compile_artifacts(artifact)
    elif miss.key.gpu is not None:
        is_elsewhere = any(graph.key.gpu != miss.key.gpu for graph in needed)
        names += [GPU_INDEX] * (is_elsewhere or gpu_index.is_seen(recorded.trace))
    names += [attention_order.SETTLED] * attention_order.has_changed_since(miss.key)
    relied_on = miss.dependencies.found | {name: miss.resolve(name) for name in names}

    # This must not hold the frame, and with it the arguments, until the backward has run.
    resolve = functools.partial(_resolve, miss.key, miss.frame.options)

    def store_once_all_are_held() -> None:
        if all(graph.shape_guards is not None for graph in needed):
            with lookup.storing():
                late = {name for graph in needed for name in graph.dependencies.on_placement}
                found = relied_on | {name: resolve(name) for name in sorted(late)}
                _store(lookup, entry, files, needed if files else named, seconds, found)

    # A training graph is stored only after its backward has compiled.
    for graph in needed:
        graph.when_held = store_once_all_are_held
    store_once_all_are_held()


def _dependencies_within(needed: list[AotGraph]) -> list[str]:
    """Names what the graphs' own entries would check, for an artifact that holds the graphs."""
    every = [each for graph in needed for each in (graph, *graph.inner)]
    names = {name for it in every for name in (*it.key.covered, *it.dependencies.found)}
    return sorted(names - {SHARED_STORAGE})


def _store(
    lookup: Lookup,
    entry: Entry,
    files: Files,
    needed: list[AotGraph],
    seconds: float,
    relied_on: dict[str, Parts],
) -> None:
    # A training graph shows this only after the frame's digests were made.
    are_checked = set(map(checksum, tensors.OF_ALIASES)) <= set(entry.mentions)
    if not are_checked and any(graph.dependencies.found.get(SHARED_STORAGE) for graph in needed):
        raise frame_bypass(Refusal.WRITES_TO_ALIASES)
    named = [stored for program in entry.programs for stored in program.graphs]
    for stored, graph in zip(named, needed, strict=not files):
        stored.shape_guards = graph.shape_guards or ""
    kernels = [ref for graph in needed for inner in graph.inner for ref in inner.needs]
    condition = (
        entry.digests,
        entry.rewritten and entry.rewritten.shape_guards,
        [stored.dynamism for stored in entry.sources],
    )
    lookup.store(
        {FILE: msgspec.msgpack.encode(entry), **files},
        seconds + sum(graph.lookup.stock_seconds.cold for graph in needed),
        condition=opaque(msgspec.msgpack.encode(condition)),
        dependencies=relied_on,
        warm_seconds=seconds + sum(graph.lookup.stock_seconds.warm for graph in needed),
        needs=kernels if files else [graph.lookup.ref for graph in needed],
    )
