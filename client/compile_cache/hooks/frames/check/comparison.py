"""Compares, in verify mode, what was just traced with the entry that would have been installed."""

import dis
import re
from typing import Any

from compile_cache.hooks.frames.check.bound_entry import BoundEntry
from compile_cache.hooks.frames.entry import Entry
from compile_cache.keys.bytecode import JUMPS

# Dynamo numbers these in the order in which a process makes them.
_GENERATED = re.compile(
    r"(__compiled_fn|__resume_at|__builtins_dict_|___unnamed_scope|__optimizer|__subclass)[\w/!]*"
)
_NUMBERED = re.compile(r"(tmp|graph_out|___context_manager_\d+)_\d+")
_PLAIN_TAGS = ("tuple", "list", "dict", "size", "slice", "range", "complex", "int", "text", "made")


def difference(stored: BoundEntry, ours: Entry, graph_keys: list[str]) -> str | None:
    """Returns words such as "other guards", or None if the two mean the same."""
    theirs = stored.entry
    keys = [graph.key for program in theirs.programs for graph in program.graphs]
    follows_state = _steps_several_groups(stored)
    if keys != graph_keys and not follows_state:
        return "another graph"
    if theirs.skipped != ours.skipped or _code(stored, theirs) != _code(stored, ours):
        return "other code"
    if follows_state:
        return None
    traced = BoundEntry(stored.frame, ours)
    traced.visit_through(len(ours.sources) - 1)
    return "other guards" if _guards(stored) != _guards(traced) else None


def _steps_several_groups(bound: BoundEntry) -> bool:
    """Dynamo orders and guards such a step differently once a check has made its state."""
    calls = (probe.detail for probe in bound.entry.probes if probe.kind == "optimizer")
    return any(len(bound.decode(each) or ()) > 1 for each in calls)


def _code(bound: BoundEntry, entry: Entry) -> list[Any]:
    parts: list[Any] = [*entry.resumes, entry.rewritten] if entry.rewritten else []
    return [_listing(bound, part.fields) for part in parts]


def _listing(bound: BoundEntry, fields: dict[str, Any]) -> list[Any]:
    """Lists the bytecode by names and values, as their positions follow the hash seed."""
    tables: dict[str, Any] = {
        name: tuple(map(_plain, value[1:])) if type(value) is list else value
        for name, value in fields.items()
    }
    tables["co_consts"] = tuple(map(repr, tables["co_consts"]))
    code = bound.frame.code.replace(**tables)
    temporaries: dict[str, int] = {}

    def operand(step: dis.Instruction) -> str:
        text = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else str(step.argval)
        text = _GENERATED.sub(r"\1", text)
        return _NUMBERED.sub(lambda m: f"#{temporaries.setdefault(m[0], len(temporaries))}", text)

    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    positions = {step.offset: position for position, step in enumerate(steps)}
    return [
        (step.opname, positions.get(step.argval) if step.opcode in JUMPS else operand(step))
        for step in steps
    ]


def _plain(constant: Any) -> Any:
    """Reduces a reference to a placeholder, since each trace numbers objects in its own way."""
    if type(constant) is not list:
        return constant
    return repr(list(map(_plain, constant))) if constant[0] in _PLAIN_TAGS else "a reference"


def _guards(bound: BoundEntry) -> tuple[set[Any], set[str]]:
    entry = bound.entry
    on_values = {
        (bound.subject(number), check.kind, repr(_plain(["tuple", *check.arguments.values()])))
        for number, stored in enumerate(entry.sources)
        for check in stored.guards or ()
        if check.is_installed
    }
    on_shapes = entry.rewritten.shape_guards if entry.rewritten else []
    return on_values, {_GENERATED.sub(r"\1", guard) for guard in on_shapes}
