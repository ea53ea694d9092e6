"""Finds what users have added to, replaced in or taken from the compiler's own tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from compile_cache.hooks import patching, registry
from compile_cache.keys.ownership import attribute_at, is_user_code
from compile_cache.keys.scan import Scans

_DECOMPOSITION = "torch._inductor.decomposition"
_LOWERING = "torch._inductor.lowering"
_DTENSOR = "torch.distributed.tensor"
_SHARDING = "DTensor._op_dispatcher.sharding_propagator"


class Table(NamedTuple):
    """Says where one of the compiler's tables of rules is. A release may lack it."""

    noun: str  # what a key calls one of its entries
    module: str
    path: str
    # A copy is kept, to show changes that bring no code of the user's, as make_fallback() does.
    is_copied: bool = False
    # Additions count only here, since PyTorch adds to the other tables as its modules load.
    additions_count: bool = False


_DECOMPOSITIONS = Table("the decomposition", _DECOMPOSITION, "decompositions", True, True)
_TABLES = (
    _DECOMPOSITIONS,
    Table("the lowering", _LOWERING, "lowerings", is_copied=True),
    Table("the user lowering", _LOWERING, "user_lowerings"),
    Table("the layout constraint", _LOWERING, "_maybe_layout_constraints", True, True),
    Table("the core decomposition", "torch._decomp", "decomposition_table"),
    Table("the pre-autograd decomposition", "torch._decomp", "pre_autograd_decomposition_table"),
    Table("the meta function", "torch._decomp", "meta_table"),
    Table("the FLOP formula", "torch.utils.flop_counter", "flop_registry"),
    Table("the sharding rule", _DTENSOR, f"{_SHARDING}.op_to_rules"),
    Table("the sharding strategy", _DTENSOR, f"{_SHARDING}.op_strategy_funcs"),
    Table("the per-dimension sharding", _DTENSOR, f"{_SHARDING}.op_single_dim_strategy_funcs"),
    Table("the DTensor handler", _DTENSOR, "DTensor._op_dispatcher._custom_op_handlers"),
)
_REMOVED = "removed"

# These hold the copied tables as PyTorch left them, and what Inductor has added since.
_pristine: dict[Table, dict[Any, Any]] = {}
_added: dict[tuple[Table, Any], Any] = {}
_scans: Scans[list[tuple[Any, Any]]] = Scans()
Rules = Mapping[Any, Any]


def install(module: ModuleType) -> None:
    for table in _TABLES:
        if table.is_copied and table.module == module.__name__:
            rules = dict(patching.expect(module, table.path))
            if table.module in registry.imported_early:
                rules = {op: rule for op, rule in rules.items() if not is_user_code(rule)}
            _pristine[table] = rules


def tables(decompositions: Rules | None = None) -> Iterator[tuple[Table, Rules]]:
    """Yields each table. `decompositions` is the backend's, and replaces Inductor's own."""
    for table in _TABLES:
        rules = attribute_at(table.module, table.path)
        if table is _DECOMPOSITIONS and decompositions is not None:
            rules = decompositions
        if rules is not None:
            yield table, rules


@contextmanager
def ignoring_inductors_additions() -> Iterator[None]:
    """Keeps out of keys the fallbacks that Inductor adds for operators that have no lowering."""
    sizes = [
        (t, rules, len(rules)) for t, rules in tables() if t.is_copied and t.module == _LOWERING
    ]
    try:
        yield
    finally:
        for table, rules, before in sizes:
            # Dictionaries keep their order, so what was added is at the end.
            for operator, rule in list(rules.items())[before:]:
                if not is_user_code(rule):
                    _added[table, operator] = rule


def entries_for(overload: Any, decompositions: Rules | None) -> Iterator[tuple[str, Any]]:
    for table, rules in tables(decompositions):
        rule = rules.get(overload) or rules.get(overload.overloadpacket)
        if rule is not None and rule is not _added.get((table, overload)):
            yield table.noun, rule


def changed_entries(table: Table, rules: Rules) -> list[tuple[Any, Any]]:
    """Returns each operator whose rule differs from PyTorch's own, with that rule."""
    return _scans.of(table, [*rules, *rules.values()], lambda: list(_changes(table, rules)))


def _changes(table: Table, rules: Rules) -> Iterator[tuple[Any, Any]]:
    if (pristine := _pristine.get(table)) is None:
        yield from (entry for entry in list(rules.items()) if is_user_code(entry[1]))
        return
    for operator, rule in list(rules.items()):
        original = pristine.get(operator)
        if rule is original or rule is _added.get((table, operator)):
            continue
        if original or table.additions_count or is_user_code(rule):
            yield operator, rule
    for operator in pristine.keys() - rules.keys():
        yield operator, _REMOVED
