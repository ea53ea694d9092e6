"""Turns the recording of a trace into an entry."""

import dis
import string
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from compile_cache.errors import Unfingerprintable
from compile_cache.hooks.frames import policy
from compile_cache.hooks.frames.check import hints, secrets, tensors
from compile_cache.hooks.frames.check.bound_entry import BoundEntry, digest
from compile_cache.hooks.frames.check.identities import checksum
from compile_cache.hooks.frames.entry import (
    NAME_FIELDS,
    Entry,
    EntryMismatch,
    Global,
    Resume,
    Rewritten,
    Skipped,
    StoredGraph,
    UnknownText,
)
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import encoder, graphs, public_text
from compile_cache.hooks.frames.record.probes import ProbeBuilder
from compile_cache.hooks.frames.record.recording import Trace
from compile_cache.hooks.frames.record.sources import SourceTable
from compile_cache.hooks.frames.record.variables import objects_of
from compile_cache.hooks.graph_key.dependencies import SHARED_STORAGE
from compile_cache.hooks.graph_key.values import is_triton_kernel
from compile_cache.hooks.graphs import entry_pickle
from compile_cache.hooks.graphs.graph import AotGraph
from compile_cache.keys.ownership import cell_values, is_fixed_function

_CODE_FIELDS = (
    "co_argcount co_posonlyargcount co_kwonlyargcount co_nlocals co_stacksize co_flags co_consts"
    " co_names co_varnames co_freevars co_cellvars".split()
)
_LEAST_ADDRESS = 1 << 16
_BYTES_FIELDS = ("co_code", "co_linetable", "co_exceptiontable")


class Made(NamedTuple):
    entry: Entry
    # These are the entry's graphs in order. Their variants are known only once they are stored.
    graphs: list[AotGraph]
    depends_on_rank: bool


def make_entry(frame: Frame, trace: Trace, skip: Any) -> Made:
    """`skip` is Dynamo's result if it left the frame to run eagerly, and otherwise None."""
    rewritten = None if skip else trace.code
    _check_variables(trace)
    sources = SourceTable(frame, trace)
    _check_addresses(trace, sources)
    traced = {id(code): code for codes in trace.code_lists for code in codes}
    written = {text for code in traced.values() for text in secrets.written_in(code)}
    made = [rewritten, *(resume[0] for resume in trace.resumes)] if rewritten else []
    generated = [name for code in made for name in (*code.co_names, *code.co_varnames)]
    public = public_text.of(trace, sources, written, generated)
    encode = encoder.Encoder(frame, public, sources.addresses())
    encoded, timeline = sources.encode(encode)
    entry = Entry(
        globals=[],
        sources=encoded,
        symbolic=sorted(name for name in sources.symbolic_names() if name in public),
        mentions=sorted(set(map(checksum, (*written, *_other_mentions(trace, sources))))),
    )
    programs = _add_globals(frame, entry, trace, sources, is_rewritten=bool(rewritten))
    try:
        with torch._C.DisableTorchFunction():
            encode.bound = bound = BoundEntry(frame, entry)
            ProbeBuilder(bound, trace, encode).add_all(timeline)
            entry.graph_code = list(map(encode, _graph_code(trace)))
            for program, its_graphs in zip(entry.programs, programs, strict=True):
                program.graphs = [_stored_graph(graph, encode) for graph in its_graphs]
                program.options = _stored_options(its_graphs, encode)
            if frame.is_ahead_of_time:
                codes = (type(it) is types.FunctionType and it.__code__ for it in bound.names.met)
                entry.inlined = [at for at, code in enumerate(codes) if id(code) in traced]
            if rewritten:
                _add_code(entry, frame, trace, rewritten, encode, public)
                bound.resumes = list(encode.resumes)
                # Decoding here shows whether a reader could find every reference.
                for code in (*entry.resumes, entry.rewritten):
                    bound.decode(["list", *code.fields.values()] if code else None)
                bound.decode(["list", *(resume.arguments for resume in entry.resumes)])
            reader = BoundEntry(frame, entry)
            entry.digests = [
                digest(found[1]) + hints.of(reader, found) for found in reader.observations()
            ]
    except UnknownText:
        raise frame_bypass(Refusal.HOLDS_A_SECRET) from None
    except EntryMismatch as change:
        raise frame_bypass(Refusal.NOT_FOUND_AGAIN, change) from None
    except Unfingerprintable as error:
        raise frame_bypass(Refusal.UNFINGERPRINTABLE, error) from None
    if skip:
        strategy = skip.frame_exec_strategy
        actions = strategy.cur_action.name, strategy.recursive_action.name
        entry.skipped = Skipped(*actions, skip.apply_to_code)
    needed = [traced.graph for program in programs for traced in program]
    return Made(entry, needed, reader.names.met_rank)


def _graph_code(trace: Trace) -> list[Any]:
    """Lists what fake tensors and AOTAutograd run or read for real, beside the inputs' classes."""
    found = [code for graph in trace.contents for code in graph.code]
    found += trace.ran_classes
    # Dynamo makes closures of its own too, which follow from what it traced.
    read = set(map(id, trace.reads.values()))
    found += [code for graph in trace.contents for code in graph.closures if id(code) in read]
    for fields in map(vars, trace.variables):
        # Dynamo wraps a kernel anew when it prunes its configs, and the first one says it all.
        if is_triton_kernel(kernel := fields.get("kernel")):
            found += [kernel] * (id(kernel) in read or _is_new_kernel(kernel, found))
        if (kind := fields.get("class_type")) and tensors.has_own_dispatch(kind):
            found += [kind] * (kind is not torch._subclasses.FakeTensor)
    return list({id(code): code for code in found}.values())


def _is_new_kernel(kernel: Any, known: list[Any]) -> bool:
    return not any(_jitted(kernel) is _jitted(other) for other in filter(is_triton_kernel, known))


def _jitted(kernel: Any) -> Any:
    return _jitted(kernel.fn) if is_triton_kernel(kernel.fn) else kernel


def _stored_graph(traced: graphs.TracedGraph, encode: encoder.Encoder) -> StoredGraph:
    graph, contents = traced.graph, traced.contents
    # The entry borrowed from fake tensors, and a reader lends from real ones.
    if list(map(type, entry_pickle.borrowable(contents.lenders))) != list(
        map(type, graph.borrowed)
    ):
        raise frame_bypass(Refusal.GRAPH_INPUT, "tensor subclass with symbolic metadata")
    held, lenders = (list(map(encode, values)) for values in (contents.held, contents.lenders))
    gpu = None if graph.key.gpu is None else encode(torch.device("cuda", graph.key.gpu))
    shared = graph.dependencies.found.get(SHARED_STORAGE, {})
    return StoredGraph(graph.lookup.ref.key, "", graph.key.groups, shared, gpu, held, lenders)


def _stored_options(traced: list[graphs.TracedGraph], encode: encoder.Encoder) -> dict[str, Any]:
    """Keeps the plain options. The others, such as passes, count only if a backward is compiled."""
    stored = {}
    for graph in traced:
        for name, value in graph.options.items():
            if type(value) in (bool, int, float, type(None)):
                stored[name] = encode(value)
            elif graph.graph.may_compile_backward:
                raise frame_bypass(Refusal.BACKEND_OPTION, name)
    return stored


def _check_variables(trace: Trace) -> None:
    for kind in dict.fromkeys(map(type, trace.variables)):
        policy.check_variable(kind)
    for variable in trace.variables:
        policy.check_opaque(variable)
    for value in (held for variable in trace.variables for held in objects_of(variable)):
        is_marked = type(value) is types.FunctionType and vars(value).get("_dynamo_marked_constant")
        if is_marked and value not in trace.assumed.values():
            raise frame_bypass(Refusal.ASSUMED_CONSTANT, value.__name__)
        if issubclass(type(value), type) and type(value) is not type:
            for name in ("__instancecheck__", "__subclasscheck__"):
                check = getattr(type(value), name)
                if type(check) is types.FunctionType and not is_fixed_function(check):
                    raise frame_bypass(Refusal.INSTANCE_CHECK, name, value.__qualname__)


def _check_addresses(trace: Trace, sources: SourceTable) -> None:
    """Raises Bypass if the trace computed with an id(), or with a hash that follows from one."""
    used = trace.operands.union(*(graph.numbers for graph in trace.contents))
    if numbers := {number for number in used if number > _LEAST_ADDRESS}:
        held = (value for variable in trace.variables for value in objects_of(variable))
        addresses = sources.addresses().union(map(id, held))
        if not numbers.isdisjoint(addresses | {address >> 4 for address in addresses}):
            raise frame_bypass(Refusal.COMPUTES_WITH_ID)


def _other_mentions(trace: Trace, sources: SourceTable) -> Iterator[str]:
    """Yields the names that the traced code put together as it ran."""
    for variable in trace.variables:
        for held in objects_of(variable):
            if type(held) is str and held.isidentifier():
                yield held
            elif issubclass(type(held), type) and getattr(held, "_is_protocol", False):
                for base in held.__mro__:
                    members = *vars(base), *vars(base).get("__annotations__", ())
                    yield from (name for name in members if not name.startswith("_"))
    yield from (source.member for source in sources.sources if hasattr(source, "member"))
    if any(traced.graph.key.has_storage_offsets for traced in trace.graphs):
        yield "storage_offset"
    if any(traced.graph.dependencies.found.get(SHARED_STORAGE) for traced in trace.graphs):
        yield from tensors.OF_ALIASES
    # A DTensor's local sizes follow from the rank, even where no graph results.
    kinds = (vars(variable).get("class_type") for variable in trace.variables)
    if any(map(tensors.is_dtensor, kinds)) or any(it.graph.key.has_rank for it in trace.graphs):
        yield "rank"


def _add_globals(
    frame: Frame, entry: Entry, trace: Trace, sources: SourceTable, *, is_rewritten: bool
) -> list[list[graphs.TracedGraph]]:
    numbers = {id(resume[0]): number for number, resume in enumerate(trace.resumes)}
    programs: list[list[graphs.TracedGraph]] = []
    derived = sources.derived_globals()
    for alias, module in trace.import_aliases.items():
        entry.globals.append(Global(alias, *derived.get(alias, ("import", module))))
    for name, value in trace.added_globals.items():
        if name.startswith("__builtins_dict__"):
            entry.globals.append(Global(name, "builtins"))
        elif isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
            entry.globals.append(Global(name, "module", value.__name__))
        elif name in derived:
            entry.globals.append(Global(name, *derived[name]))
        elif not is_rewritten:
            continue
        elif name.startswith("__compiled_fn"):
            program, found = graphs.program(frame, value, trace.graphs)
            entry.globals.append(Global(name, "graph", len(programs)))
            entry.programs.append(program)
            programs.append(found)
        elif type(value) is types.FunctionType and id(value.__code__) in numbers:
            entry.globals.append(Global(name, "resume", numbers[id(value.__code__)]))
        elif type(value) is types.FunctionType and id(cell_values(value).get("code")) in numbers:
            entry.globals.append(
                Global(name, "resume maker", numbers[id(cell_values(value)["code"])])
            )
        elif id(value) in numbers:
            entry.globals.append(Global(name, "resume code", numbers[id(value)]))
        elif name.startswith("__gen_rand_values"):
            raise frame_bypass(Refusal.RANDOM)
        else:
            raise frame_bypass(Refusal.UNKNOWN_GLOBAL, type(value).__qualname__)
    return programs


def _add_code(
    entry: Entry,
    frame: Frame,
    trace: Trace,
    code: types.CodeType,
    encode: encoder.Encoder,
    public: secrets.PublicText,
) -> None:
    if trace.output.aotautograd_guards:
        raise frame_bypass(Refusal.ALIAS_GUARDS)
    # A reader would lack the global in which Dynamo keeps an assumed answer.
    for step in dis.get_instructions(code) if trace.assumed else ():
        if step.opname == "LOAD_GLOBAL" and step.argval in trace.assumed:
            raise frame_bypass(Refusal.ASSUMED_CONSTANT, trace.assumed[step.argval].__name__)
    for resumed, outer, arguments in trace.resumes:
        if outer is not frame.code:
            raise frame_bypass(Refusal.NESTED_GRAPH_BREAK)
        names = {
            name: getattr(resumed, name).rstrip(string.digits)
            for name in NAME_FIELDS
            if hasattr(resumed, name)
        }
        offset = resumed.co_firstlineno - outer.co_firstlineno
        entry.resumes.append(Resume(offset, encode(arguments), _fields(resumed, encode) | names))
    encode.resumes = [resume[0] for resume in trace.resumes]
    [shapes] = [guard for guard in trace.final_guards if guard.create_fn_name() == "SHAPE_ENV"]
    shape_guards = list(dict.fromkeys(shapes.code_list or ()))
    if any(text not in public for guard in shape_guards for text in guard.split("'")[1::2]):
        raise frame_bypass(Refusal.HOLDS_A_SECRET)
    entry.rewritten = Rewritten(_fields(code, encode), shape_guards, frame.code.co_linetable)


def _fields(code: types.CodeType, encode: encoder.Encoder) -> dict[str, Any]:
    encoded = {name: encode(getattr(code, name)) for name in _CODE_FIELDS}
    return encoded | {name: getattr(code, name) for name in _BYTES_FIELDS if hasattr(code, name)}
