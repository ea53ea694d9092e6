"""Makes key parts for users' changes to the compiler's own tables, patterns and functions."""

import re
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from types import FunctionType
from typing import Any, NamedTuple

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks.graph_key import (
    change_reach,
    compiler_tables,
    frameworks,
    operator_rules,
    operators,
)
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import attribute_at, holds_user_code, is_user_code
from compile_cache.keys.scan import Scans
from compile_cache.protocol.parts import Parts

# The functions of these modules decide what is traced or generated.
_TRACING = ("torch", "torch._tensor", "torch.functional", "torch.nn.functional", "torch._VF")
_TRACING_PREFIXES = (
    "torch._decomp",
    "torch._functorch.",
    "torch._higher_order_ops.",
    "torch._meta_registrations",
    "torch._prims",
    "torch._refs",
    "torch.autograd.function",
    "torch.distributed.tensor.",
    "torch.fft",
    "torch.linalg",
    "torch.special",
    "torch.utils.checkpoint",
)
_LOWERING_PREFIXES = ("torch._inductor.",)
_MODULE_PREFIXES = ("torch.nn.modules.",)

# These only store, build, time or log what the others produced.
_MACHINERY = tuple(
    f"torch._inductor.{name}"
    for name in "async_compile autotune_process codecache compile_worker cpp_builder cpu_vec_isa"
    " debug metrics remote_cache runtime standalone_compile triton_bundler".split()
)
# Libraries often patch these, and no graph calls them.
_NOT_TRACED = re.compile(
    r"load|save|compile|.*seed|set_.+|backward|__(repr|str|format|reduce_ex|deepcopy|getstate)__"
)
_NAMED_FUNCTIONS = (FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)
_NEVER_PATCHES = frozenset(
    {str, int, bool, dict, tuple, type(None), types.ModuleType, *_NAMED_FUNCTIONS[1:]}
)
_PASS_OPTIONS = ("_pass", "_passes", "_partitioner_fn", "choices_class", "_estimator", "_solver")

_Namespaces = list[tuple[str, Mapping[str, Any]]]
_patch_scans: Scans[list[tuple[str, Any]]] = Scans()
_namespace_scans: Scans[tuple[_Namespaces, list[Any]]] = Scans()
_matcher_scans: Scans[list[tuple[str, Any]]] = Scans()
_entry_scans: Scans[list[Any]] = Scans()
_module_names: dict[tuple[str, ...], tuple[set[str], list[str]]] = {}


class _Change(NamedTuple):
    subject: str
    value: Any
    runs_later: bool = False  # only compiled code calls it
    # Only a patch has this. Many patches never run in a compile, while a rule is there to run.
    patched_module: str = ""


def parts(describer: Describer) -> Parts:
    """Describes each change. A patch or an unkeyable rule is only outlined, and then watched."""
    # Dynamo has inlined the modules that the graph calls, but not those that traced code calls.
    calls_modules = describer.before_tracing and describer.met_user_code
    found: Parts = {}
    for change in _changes(describer, with_modules=calls_modules):
        can_be_watched = change_reach.can_watch(change.value)
        if not (can_be_watched and change.patched_module and not _is_remembered(change, describer)):
            try:
                found |= _whole_part(change, describer)
                continue
            except Bypass:
                if not can_be_watched:
                    raise
        found |= describer.outline(change.subject, change.value)
        describer.watched.setdefault(change.subject, []).append(change.value)
    if describer.before_tracing:
        for owner in (torch.nn.functional, torch.Tensor, torch):
            found[f"a function of {owner.__name__}"] = _aliases(owner)
    return found


def whole_parts(subject: str, describer: Describer) -> Parts:
    """Describes in full a change that was watched, and ran."""
    found: Parts = {}
    for change in _changes(describer, with_modules=True):
        if change.subject == subject:
            found |= _whole_part(change, describer)
    return found


def _whole_part(change: _Change, describer: Describer) -> Parts:
    subject, value = change.subject, change.value
    vouched = all(hasattr(type(item), "uuid") for item in _as_list(value))
    with frameworks.known():
        return describer.part(subject, value, lenient=vouched, runs_later=change.runs_later)


def _is_remembered(change: _Change, describer: Describer) -> bool:
    """Tells whether DTensor's sharding cache may hold a patch's result, so that it need not run."""
    return describer.met_groups and change.patched_module.startswith("torch.distributed.tensor.")


def _changes(describer: Describer, *, with_modules: bool) -> Iterator[_Change]:
    for override in operator_rules.builtin_overrides(before_tracing=describer.before_tracing):
        yield _Change(*override)
    for table, rules in compiler_tables.tables(describer.decompositions):
        for target, rule in compiler_tables.changed_entries(table, rules):
            is_custom = operators.is_operator(target) and operators.is_custom(
                operators.name_of(target)
            )
            if not is_custom:  # those are keyed only in graphs that reach them
                name = target.name() if hasattr(target, "name") else str(target)
                yield _Change(f"{table.noun} of {name}", rule)
    # Patches to tracing matter only before it, as their effect is in the graph that Inductor gets.
    names, prefixes = (_TRACING, _TRACING_PREFIXES) if describer.before_tracing else ((), ())
    starts = prefixes + _LOWERING_PREFIXES + _MODULE_PREFIXES * with_modules
    for name, home in _modules(names, starts):
        for patch in _patches(name, home):
            yield _Change(*patch, patched_module=name)
    for rule in (*_patterns(), *_passes(), *_code_generators()):
        yield _Change(*rule)


def _as_list(value: Any) -> Sequence[Any]:
    return value if type(value) in (list, tuple) else [value]


def _aliases(owner: Any) -> str:
    """Hashes the functions that go by other names, to catch one of PyTorch's put in for another."""
    functions = [item for item in vars(owner).items() if type(item[1]) in _NAMED_FUNCTIONS]
    renamed = [(name, f.__name__) for name, f in functions if name != f.__name__]
    return opaque(str(sorted(pair for pair in renamed if not _NOT_TRACED.fullmatch(pair[0]))))


def _patches(module: str, home: Mapping[str, Any]) -> list[tuple[str, Any]]:
    spaces, views = _namespace_scans.of(module, home.values(), _namespaces_of, module, home)
    contents = list(chain.from_iterable(views))
    return _patch_scans.of(module, contents, _patches_among, spaces, home)


def _namespaces_of(module: str, home: Mapping[str, Any]) -> tuple[_Namespaces, list[Any]]:
    """Returns the module's namespace and its classes', and live views of their values."""
    classes = _classes_of(module, home)
    spaces = [(module, home), *((f"{module}.{kind.__name__}", vars(kind)) for kind in classes)]
    return spaces, [namespace.values() for _, namespace in spaces]


def _patches_among(spaces: _Namespaces, home: object) -> list[tuple[str, Any]]:
    return [patch for label, namespace in spaces for patch in _patches_in(label, namespace, home)]


def _modules(names: tuple[str, ...], starts: tuple[str, ...]) -> list[tuple[str, Any]]:
    """Returns the namespace of each imported module that has one of these names or prefixes."""
    imported = sys.modules.copy()
    # Each graph adds a module, so only new names are tested.
    tested, wanted = _module_names.get(starts, (set(), []))
    if new := imported.keys() - tested:
        wanted = wanted + [
            name
            for name in sorted(new)
            if name in names or (name.startswith(starts) and not name.startswith(_MACHINERY))
        ]
        _module_names[starts] = tested | new, wanted
    return [(name, vars(imported[name])) for name in wanted if name in imported]


def _classes_of(module: str, home: Mapping[str, Any]) -> list[type]:
    if module == "torch":
        return [torch.Tensor]
    values = list(home.values())
    return [value for value in values if isinstance(value, type) and value.__module__ == module]


def _patches_in(label: str, namespace: Mapping[str, Any], home: object) -> list[tuple[str, Any]]:
    return [
        (f"the patch on {label}.{name}", value)
        for name, value in list(namespace.items())
        if type(value) not in _NEVER_PATCHES
        and not (
            type(value) is FunctionType and value.__globals__ is home and not value.__closure__
        )
        and not isinstance(value, type)
        and holds_user_code(value)
        and not _NOT_TRACED.fullmatch(name)
    ]


def _patterns() -> Iterator[tuple[str, Any]]:
    """Yields the user's entries in Inductor's own pattern passes."""
    for name, home in _modules((), ("torch._inductor.fx_passes.",)):
        for label, matcher in _matcher_scans.of(name, home.values(), _matchers_in, home):
            entries = list(chain.from_iterable(matcher.patterns.values()))
            if own := _entry_scans.of((name, label), entries, _users_entries, entries):
                yield f"the patterns added to {name}.{label}", own


def _matchers_in(home: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [
        (f"{name}[{index}]", matcher)
        for name, value in list(home.items())
        for index, matcher in enumerate(value.values() if type(value) is dict else _as_list(value))
        if type(matcher) is torch._inductor.pattern_matcher.PatternMatcherPass
    ]


def _users_entries(entries: list[Any]) -> list[Any]:
    return [entry for entry in entries if any(map(is_user_code, vars(entry).values()))]


def _passes() -> Iterator[tuple[str, Any]]:
    """Yields the custom passes, whose code is keyed because a uuid() often omits part of it."""
    for config in (torch._inductor.config, torch._functorch.config):
        for name in config._config:
            if name.endswith(_PASS_OPTIONS):
                value = attribute_at(config, name)
                if any(map(callable, _as_list(value))):
                    yield f"the code of {name}", value


def _code_generators() -> Iterator[tuple[str, Any]]:
    for device, backend in torch._inductor.codegen.common.device_codegens.items():
        if own := [part for part in vars(backend).values() if is_user_code(part)]:
            yield f"the code generator for {device}", own
    if "torch._inductor.choices" not in sys.modules:  # asking would import it
        return
    choices = torch._inductor.virtualized.V.choices
    if is_user_code(type(choices)) and not torch._inductor.config.inductor_choices_class:
        yield "the handler of Inductor's choices", choices
