"""Finds what users have added to, replaced in or taken from the compiler's own tables."""

import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from types import ModuleType
from typing import Any

from compile_cache import hooks
from compile_cache.hooks import seams
from compile_cache.keys.ownership import is_user_code

_DECOMPOSITION = "torch._inductor.decomposition"
_LOWERING = "torch._inductor.lowering"
_SHARDING = "DTensor._op_dispatcher.sharding_propagator"

# What an entry is called, and where its table is. Tables of other releases may be absent.
_TABLES = {
    "the decomposition": (_DECOMPOSITION, "decompositions"),
    "the lowering": (_LOWERING, "lowerings"),
    "the user lowering": (_LOWERING, "user_lowerings"),
    "the layout constraint": (_LOWERING, "_maybe_layout_constraints"),
    "the core decomposition": ("torch._decomp", "decomposition_table"),
    "the pre-autograd decomposition": ("torch._decomp", "pre_autograd_decomposition_table"),
    "the meta function": ("torch._decomp", "meta_table"),
    "the FLOP formula": ("torch.utils.flop_counter", "flop_registry"),
    "the sharding rule": ("torch.distributed.tensor", f"{_SHARDING}.op_to_rules"),
    "the sharding strategy": ("torch.distributed.tensor", f"{_SHARDING}.op_strategy_funcs"),
    "the per-dimension sharding": (
        "torch.distributed.tensor",
        f"{_SHARDING}.op_single_dim_strategy_funcs",
    ),
    "the DTensor handler": (
        "torch.distributed.tensor",
        "DTensor._op_dispatcher._custom_op_handlers",
    ),
}
_WATCHED = {_DECOMPOSITION: "the decomposition", _LOWERING: "the lowering"}
_REMOVED = "removed"

# The watched tables as PyTorch left them. They show a change that brings no code of the user's,
# such as make_fallback(aten.sin).
_pristine: dict[str, dict[Any, Any]] = {}


def install(module: ModuleType) -> None:
    noun = _WATCHED[module.__name__]
    table = dict(seams.expect(module, _TABLES[noun][1]))
    if module.__name__ in hooks.imported_early:
        table = {operator: rule for operator, rule in table.items() if not is_user_code(rule)}
    _pristine[noun] = table


def tables() -> Iterator[tuple[str, Mapping[Any, Any]]]:
    for noun, (module, path) in _TABLES.items():
        start: Any = sys.modules.get(module)
        if table := reduce(lambda owner, name: getattr(owner, name, None), path.split("."), start):
            yield noun, table


def entries_for(overload: Any) -> Iterator[tuple[str, Any]]:
    """A custom operator's entries, but for the fallback that Inductor adds as it compiles."""
    for noun, table in tables():
        rule = table.get(overload) or table.get(overload.overloadpacket)
        implicit = noun == "the layout constraint" or hasattr(rule, "_is_fallback_handler")
        if rule is not None and (is_user_code(rule) or not implicit):
            yield noun, rule


def changed_entries(noun: str, table: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Each operator, with its rule, for which `table` does not hold what PyTorch put there."""
    pristine = _pristine.get(noun, {})
    for operator, rule in list(table.items()):
        original = pristine.get(operator)
        if rule is not original and (original or noun == "the decomposition" or is_user_code(rule)):
            yield operator, rule
    for operator in pristine.keys() - table.keys():
        yield operator, _REMOVED
