"""Describes the user's code that runs for real, under AOTAutograd or while Dynamo traces."""

import types
from collections.abc import Sequence
from typing import Any

from compile_cache.errors import Bypass
from compile_cache.hooks import compat
from compile_cache.hooks.frames.check import tensors
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.graph_key import compiler_changes, operator_rules, process_groups
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.ownership import cell_values
from compile_cache.protocol.parts import Parts

RANK = "the rank"


def code_parts(code: Sequence[Any], values: Sequence[Any]) -> Parts:
    """Describes what AOTAutograd traces through, as fully as the graph's own key does.

    That is the `code` in the graph, and the tensor subclasses among the frame's `values`.
    """
    subclasses = [found for value in values if (found := list(tensors.traced_through(value)))]
    if not (code or subclasses):
        return {}
    describer = Describer(before_tracing=True)
    parts: Parts = {}
    for held in code:
        name = getattr(held, "__name__", type(held).__name__)
        parts |= describer.part(f"the code or state of {name}", held)
    for kind in dict.fromkeys(found[0] for found in subclasses):
        alike = [found for found in subclasses if found[0] is kind]
        parts |= describer.part(f"the code or metadata of a {kind.__name__}", alike)
    around = compiler_changes.parts(describer) | operator_rules.reached_parts(describer)
    if describer.met_groups:
        parts[RANK] = str(process_groups.rank_and_world_size())
    return parts | describer.part("what that code calls of PyTorch", sorted(around.items()))


def call_parts(function: types.FunctionType, arguments: tuple[Any, ...]) -> Parts:
    """Describes all that a call could read. Its arguments include its defaults."""
    return started_call_parts(
        function.__code__, function.__globals__, cell_values(function), arguments
    )


def started_call_parts(code: types.CodeType, home: Any, variables: Any, arguments: Any) -> Parts:
    cells = tuple(types.CellType(variables.get(name)) for name in code.co_freevars)
    describer = Describer(before_tracing=True)
    try:
        parts = describer.part("it", (types.FunctionType(code, home, closure=cells), arguments))
    except Bypass as why:
        raise frame_bypass(Refusal.UNKEYABLE_CALL, compat.qualified_name(code), why) from None
    return parts | {RANK: str(describer.met_groups and process_groups.rank_and_world_size())}
