"""Notes each set whose order a trace may depend on, which differs between processes.

Any look at a set's items counts, unless it is part of an operation that is known to ignore order.
"""

import operator
import re
import sys
from types import FrameType, ModuleType
from typing import Any

import torch

from compile_cache.hooks import patching
from compile_cache.hooks.frames.record import recording
from compile_cache.hooks.frames.record.recording import current

_INSTRUCTIONS = re.compile(
    r"(CONTAINS|COMPARE|IS)_OP|BUILD_SET|SET_(ADD|UPDATE)|TO_BOOL|UNARY_NOT|.*JUMP.*_IF_.*"
)
_OPERATORS = "contains not_ truth eq ne le lt ge gt or_ ior and_ iand sub isub xor ixor".split()
_BUILTINS = {
    *(len, bool, isinstance, type, set, frozenset, sorted, min, max),
    *(getattr(operator, name) for name in _OPERATORS),
}
_METHODS = frozenset(
    "add clear copy difference difference_update discard intersection intersection_update"
    " isdisjoint issubset issuperset remove symmetric_difference symmetric_difference_update union"
    " update __contains__ __len__".split()
)
# In these functions Dynamo only asks what a variable is, or writes the code that rebuilds it.
_BOOKKEEPING = frozenset({"is_python_constant", "compile_subgraph", "debug_repr", "__repr__"})


def install(dynamo: ModuleType) -> None:
    frozen = patching.expect(dynamo.variables.builtin, "FrozensetVariable")
    base = [kind for kind in frozen.__mro__ if kind.__name__.endswith("SetVariable")][-1]
    patching.replace(base, "items", property(_get_items, _set_items))


def _set_items(variable: Any, items: Any) -> None:
    vars(variable)["items"] = items


def _get_items(variable: Any) -> Any:
    try:
        items = vars(variable)["items"]
    except KeyError:
        raise AttributeError("items") from None
    if active := current.recording:
        with recording.absorbing(active):
            if len(items) > 1 and not _ignores_order(active.trace.output, sys._getframe(1)):
                _note(active.trace, variable, items)
    return items


def _note(trace: recording.Trace, variable: Any, items: Any) -> None:
    if not re.match("Ordered|DictKey", type(variable).__name__):
        is_as_found = variable.source and not trace.output.side_effects.is_modified(variable)
        source = variable.source if is_as_found else None
        walked = recording.WalkedSet(source, [key.vt for key in items])
        trace.note_once((id(variable), len(items)), walked)


def _ignores_order(output: Any, frame: FrameType | None) -> bool:
    tx = output.current_tx
    if _INSTRUCTIONS.fullmatch(tx.current_instruction.opname):
        return True
    is_polyfill = str(tx.f_globals.get("__name__")).startswith("torch._dynamo.polyfills")
    if is_polyfill and tx.f_code.co_name.startswith("set_"):
        return True
    while frame and frame.f_code.co_name != "step":
        if _is_call_that_ignores_order(frame):
            return True
        frame = frame.f_back
    return False


def _is_call_that_ignores_order(frame: FrameType) -> bool:
    name, variables = frame.f_code.co_name, torch._dynamo.variables
    if name not in ("__init__", "call_function", "call_method"):
        return name in _BOOKKEEPING
    given = frame.f_locals
    callee: Any = given.get("self")
    kind = type(callee)
    if name == "call_function":
        is_builtin = kind.__module__ == variables.builtin.__name__
        has_key = "key" in given.get("kwargs", ())  # which may leave ties
        return is_builtin and not has_key and callee.as_python_constant() in _BUILTINS
    is_set = getattr(getattr(kind, "items", None), "fget", None) is _get_items
    return is_set and (name == "__init__" or given.get("name") in _METHODS)
