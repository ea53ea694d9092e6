"""Turns the recording of a trace into an entry."""

import string
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from compile_cache.errors import Unfingerprintable
from compile_cache.hooks.compiling import Graph
from compile_cache.hooks.frames import constants, graphs, policy, resumes, secrets
from compile_cache.hooks.frames.entry import (
    Changed,
    Entry,
    Global,
    Program,
    Resume,
    Rewritten,
    Skipped,
    UnknownText,
    untraced,
)
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.identities import IMPLICIT, checksum
from compile_cache.hooks.frames.places import Places
from compile_cache.hooks.frames.probes import Prober
from compile_cache.hooks.frames.recording import Trace
from compile_cache.hooks.frames.scene import Scene, digest
from compile_cache.hooks.frames.variables import objects_of
from compile_cache.keys.ownership import cell_values, is_fixed_function

_CODE_FIELDS = (
    "co_argcount co_posonlyargcount co_kwonlyargcount co_nlocals co_stacksize co_flags co_consts"
    " co_names co_varnames co_freevars co_cellvars".split()
)
_LEAST_ADDRESS = 1 << 16
_BYTES_FIELDS = ("co_code", "co_linetable", "co_exceptiontable")


def make_entry(frame: Frame, trace: Trace, result: Any) -> tuple[Entry, list[list[Graph]]]:
    """Also the graphs of each program, whose variants are known only once they are stored."""
    guarded = result.guarded_code
    _check_variables(trace)
    places = Places(frame, trace)
    _check_addresses(trace, places)
    traced = {id(code): code for codes in trace.code_lists for code in codes}
    written = {text for code in traced.values() for text in secrets.written_in(code)}
    made = [guarded.code, *(resume[0] for resume in trace.resumes)] if guarded else []
    generated = [name for code in made for name in (*code.co_names, *code.co_varnames)]
    public = secrets.PublicText(written | IMPLICIT | set(places.attribute_names(generated)))
    encode = constants.Encoder(frame.code, public, places.addresses())
    encoded, timeline = places.encode(encode)
    entry = Entry(
        globals=[Global(alias, "import", name) for alias, name in trace.import_aliases.items()],
        places=encoded,
        symbolic=sorted(name for name in places.symbolic_names() if name in public),
        mentions=sorted(set(map(checksum, (*written, *_other_mentions(trace, places))))),
    )
    programs = _add_globals(entry, frame, trace, is_rewritten=bool(guarded))
    try:
        with torch._C.DisableTorchFunction():
            encode.scene = scene = Scene(frame, entry)
            Prober(scene, trace, encode).add_all(timeline)
            entry.graph_code = [encode(code) for graph in trace.graphs for code in graph.code]
            if guarded:
                _add_code(entry, frame, trace, guarded.code, encode, public)
                scene.resumes = list(encode.resumes)
                # What a reader could not find, this process cannot either.
                for code in (*entry.resumes, entry.rewritten):
                    scene.decode(["list", *code.fields.values()] if code else None)
                scene.decode(["list", *(resume.arguments for resume in entry.resumes)])
            entry.findings = [digest(found) for _, found in Scene(frame, entry).survey()]
    except UnknownText:
        raise _holds_secret() from None
    except Changed as change:
        raise untraced(f"what it read cannot be found again: {change}") from None
    except Unfingerprintable as error:
        raise untraced(f"it depends on {error}") from None
    if not guarded:
        strategy = result.frame_exec_strategy
        actions = strategy.cur_action.name, strategy.recursive_action.name
        entry.skipped = Skipped(*actions, result.apply_to_code)
    return entry, programs


def _holds_secret() -> Exception:
    return untraced(
        "it holds text made from a variable's value, which may be a secret",
        "Make that text outside the compiled function.",
    )


def _check_variables(trace: Trace) -> None:
    for kind in dict.fromkeys(map(type, trace.variables)):
        policy.check_variable(kind)
    for value in (held for variable in trace.variables for held in objects_of(variable)):
        if type(value) is types.FunctionType and vars(value).get("_dynamo_marked_constant"):
            raise untraced(f"tracing runs {value.__name__} and assumes its result is constant")
        if issubclass(type(value), type) and type(value) is not type:
            for name in ("__instancecheck__", "__subclasscheck__"):
                check = getattr(type(value), name)
                if type(check) is types.FunctionType and not is_fixed_function(check):
                    raise untraced(f"tracing may run the {name} of {value.__qualname__}")


def _check_addresses(trace: Trace, places: Places) -> None:
    """Anything may have been computed from an id(), or from the default hash, which follows it."""
    used = trace.operands.union(*(graph.numbers for graph in trace.graphs))
    if numbers := {number for number in used if number > _LEAST_ADDRESS}:
        held = (value for variable in trace.variables for value in objects_of(variable))
        addresses = places.addresses().union(map(id, held))
        if not numbers.isdisjoint(addresses | {address >> 4 for address in addresses}):
            raise untraced(*policy.USES_AN_ADDRESS)


def _other_mentions(trace: Trace, places: Places) -> Iterator[str]:
    """Names that the traced code put together as it ran."""
    for variable in trace.variables:
        for held in objects_of(variable):
            if type(held) is str and held.isidentifier():
                yield held
            elif issubclass(type(held), type) and getattr(held, "_is_protocol", False):
                for base in held.__mro__:
                    members = *vars(base), *vars(base).get("__annotations__", ())
                    yield from (name for name in members if not name.startswith("_"))
    yield from (source.member for source in places.sources if hasattr(source, "member"))
    for traced in trace.graphs:
        if any(subject.startswith("the storage offset") for subject in traced.graph.lookup.parts):
            yield "storage_offset"


def _add_globals(
    entry: Entry, frame: Frame, trace: Trace, *, is_rewritten: bool
) -> list[list[Graph]]:
    numbers = {id(resume[0]): number for number, resume in enumerate(trace.resumes)}
    programs: list[list[Graph]] = []
    for name, value in trace.added_globals.items():
        if name.startswith("__builtins_dict__"):
            entry.globals.append(Global(name, "builtins"))
        elif isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
            entry.globals.append(Global(name, "module", value.__name__))
        elif not is_rewritten:
            continue
        elif name.startswith("__compiled_fn"):
            inner = graphs.inside_mode_clearing(value)
            found, steps = graphs.outline(value if inner is None else inner, trace.graphs)
            entry.globals.append(Global(name, "graph", len(programs)))
            entry.programs.append(Program([], steps, clears_modes=inner is not None))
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
            raise untraced(policy.REFUSED_VARIABLES["Random"])
        else:
            raise untraced(f"its code refers to a {type(value).__qualname__} of this process")
    return programs


def _add_code(
    entry: Entry,
    frame: Frame,
    trace: Trace,
    code: types.CodeType,
    encode: constants.Encoder,
    public: secrets.PublicText,
) -> None:
    if trace.output.aotautograd_guards:
        raise untraced("its guards depend on how inputs alias")
    for resumed, outer, arguments in trace.resumes:
        if outer is not frame.code:
            raise untraced("it breaks its graph inside an inlined call")
        names = {
            name: getattr(resumed, name).rstrip(string.digits)
            for name in resumes.NAME_FIELDS
            if hasattr(resumed, name)
        }
        offset = resumed.co_firstlineno - outer.co_firstlineno
        entry.resumes.append(Resume(offset, encode(arguments), _fields(resumed, encode) | names))
    encode.resumes = [resume[0] for resume in trace.resumes]
    [shapes] = [guard for guard in trace.final_guards if guard.create_fn_name() == "SHAPE_ENV"]
    shape_guards = list(shapes.code_list or ())
    if any(text not in public for guard in shape_guards for text in guard.split("'")[1::2]):
        raise _holds_secret()
    entry.rewritten = Rewritten(_fields(code, encode), shape_guards)


def _fields(code: types.CodeType, encode: constants.Encoder) -> dict[str, Any]:
    encoded = {name: encode(getattr(code, name)) for name in _CODE_FIELDS}
    return encoded | {name: getattr(code, name) for name in _BYTES_FIELDS if hasattr(code, name)}
