"""Finds what users have added to, replaced in or taken from the compiler's own tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from compile_cache import hooks
from compile_cache.hooks import seams
from compile_cache.keys.ownership import attribute_at, is_user_code
from compile_cache.keys.scan import Scans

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
_DECOMPOSITIONS = "the decomposition"
_WATCHED = {
    _DECOMPOSITION: (_DECOMPOSITIONS,),
    _LOWERING: ("the lowering", "the layout constraint"),
}
_REMOVED = "removed"

# The watched tables as PyTorch left them. They show a change that brings no code of the user's,
# such as make_fallback(aten.sin).
_pristine: dict[str, dict[Any, Any]] = {}
_added: dict[tuple[str, Any], Any] = {}
_scans: Scans[list[tuple[Any, Any]]] = Scans()


def install(module: ModuleType) -> None:
    for noun in _WATCHED[module.__name__]:
        table = dict(seams.expect(module, _TABLES[noun][1]))
        if module.__name__ in hooks.imported_early:
            table = {operator: rule for operator, rule in table.items() if not is_user_code(rule)}
        _pristine[noun] = table


def tables(
    decompositions: Mapping[Any, Any] | None = None,
) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """`decompositions` is what the backend hands to AOTAutograd, in place of Inductor's own."""
    for noun, (module, path) in _TABLES.items():
        table = attribute_at(module, path)
        if noun == _DECOMPOSITIONS and decompositions is not None:
            table = decompositions
        if table is not None:
            yield noun, table


@contextmanager
def ignoring_inductors_additions() -> Iterator[None]:
    """As it compiles, Inductor adds a fallback for each operator that has no lowering."""
    watched = [(noun, table, len(table)) for noun, table in tables() if noun in _WATCHED[_LOWERING]]
    try:
        yield
    finally:
        for noun, table, before in watched:
            # Dictionaries keep their order, so what was added is at the end.
            for operator, rule in list(table.items())[before:]:
                if not is_user_code(rule):
                    _added[noun, operator] = rule


def entries_for(
    overload: Any, decompositions: Mapping[Any, Any] | None
) -> Iterator[tuple[str, Any]]:
    for noun, table in tables(decompositions):
        rule = table.get(overload) or table.get(overload.overloadpacket)
        if rule is not None and rule is not _added.get((noun, overload)):
            yield noun, rule


def changed_entries(noun: str, table: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Each operator, with its rule, for which `table` does not hold what PyTorch put there."""
    return _scans.of(noun, [*table, *table.values()], lambda: list(_changes(noun, table)))


def _changes(noun: str, table: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    if (pristine := _pristine.get(noun)) is None:
        yield from (entry for entry in list(table.items()) if is_user_code(entry[1]))
        return
    # PyTorch adds to the other tables as its modules are imported.
    additions_count = noun in (_DECOMPOSITIONS, "the layout constraint")
    for operator, rule in list(table.items()):
        original = pristine.get(operator)
        if rule is original or rule is _added.get((noun, operator)):
            continue
        if original or additions_count or is_user_code(rule):
            yield operator, rule
    for operator in pristine.keys() - table.keys():
        yield operator, _REMOVED
