"""Key parts for what users have done to the compiler itself: its tables, patterns and functions."""

import functools
import operator
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compile_cache.hooks import compiler_tables, operator_rules, operators
from compile_cache.hooks.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import is_user_code, user_code_within
from compile_cache.protocol.parts import Parts

# Modules whose functions decide what is traced or generated.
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
    "torch._inductor.",
)
# These only store, build, time or log what the others produced.
_MACHINERY = tuple(
    f"torch._inductor.{name}"
    for name in "async_compile autotune_process codecache compile_worker cpp_builder cpu_vec_isa"
    " debug metrics remote_cache runtime standalone_compile triton_bundler".split()
)
_FUNCTION_TYPES = (types.FunctionType, staticmethod, classmethod, property, functools.partial)
_PASS_OPTIONS = ("_pass", "_passes", "_partitioner_fn", "choices_class", "_estimator", "_solver")

# For each namespace, its values when it was last read, and the patches and classes among them.
_scanned: dict[int, tuple[tuple[Any, ...], list[tuple[str, Any]], list[type]]] = {}


def parts(describer: Describer, decompositions: Mapping[Any, Any] | None) -> Parts:
    found = operator_rules.builtin_override_parts(describer)
    for noun, table in compiler_tables.tables():
        # What the caller hands to AOTAutograd is the table in force.
        rules = decompositions if decompositions and noun == "the decomposition" else table
        for target, rule in compiler_tables.changed_entries(noun, rules):
            name = target.name() if hasattr(target, "name") else str(target)
            if not operators.is_operator(target) or not operators.is_custom(
                operators.name_of(target)
            ):
                found |= describer.part(f"{noun} of {name}", rule)
    for subject, value in (*_patches(), *_patterns(), *_passes()):
        found |= describer.part(subject, value, lenient=True)
    # One of PyTorch's functions put in another's place is no code of the user's.
    functional = vars(torch.nn.functional).items()
    names = [(name, getattr(value, "__name__", name)) for name, value in functional]
    aliases = sorted(pair for pair in names if pair[0] != pair[1])
    return found | {"a function of torch.nn.functional": opaque(str(aliases))}


def _patches() -> Iterator[tuple[str, Any]]:
    for name, module in list(sys.modules.items()):
        if name in _TRACING or (
            name.startswith(_TRACING_PREFIXES) and not name.startswith(_MACHINERY)
        ):
            patched, classes = _scan(module, name)
            yield from patched
            for kind in classes:
                yield from _scan(kind, name)[0]


def _scan(owner: Any, module: str) -> tuple[list[tuple[str, Any]], list[type]]:
    namespace = vars(owner)
    values = tuple(namespace.values())
    known = _scanned.get(id(owner))
    if known and len(known[0]) == len(values) and all(map(operator.is_, known[0], values)):
        return known[1:]
    prefix = f"{module}.{owner.__name__}" if isinstance(owner, type) else module
    patched, classes = [], []
    home = vars(sys.modules[module])
    for name, value in list(namespace.items()):
        kind = type(value)
        if kind is types.FunctionType and value.__globals__ is home and not value.__closure__:
            continue  # nearly all of them, so first
        if kind in _FUNCTION_TYPES:
            if any(user_code_within(value)):
                patched.append((f"the patch on {prefix}.{name}", value))
        elif (
            isinstance(value, type) and namespace is home and value.__module__ in (module, "torch")
        ):
            classes.append(value)
    _scanned[id(owner)] = values, patched, classes
    return patched, classes


def _patterns() -> Iterator[tuple[str, Any]]:
    """The user's entries in Inductor's own pattern passes."""
    pass_type = torch._inductor.pattern_matcher.PatternMatcherPass
    for name, module in list(sys.modules.items()):
        if not name.startswith("torch._inductor.fx_passes."):
            continue
        for attribute, value in list(vars(module).items()):
            held = (
                value.values() if type(value) is dict else value if type(value) is list else [value]
            )
            for index, matcher in enumerate(held):
                if type(matcher) is not pass_type:
                    break
                entries = [entry for listed in matcher.patterns.values() for entry in listed]
                if own := [entry for entry in entries if _is_users(entry)]:
                    yield f"the patterns added to {name}.{attribute}[{index}]", own


def _is_users(entry: Any) -> bool:
    return any(map(is_user_code, vars(entry).values()))


def _passes() -> Iterator[tuple[str, Any]]:
    """Their code, because a uuid() often forgets part of it."""
    for config in (torch._inductor.config, torch._functorch.config):
        for name in config._config:
            if name.endswith(_PASS_OPTIONS):
                value = functools.reduce(getattr, name.split("."), config)
                listed = value if isinstance(value, list | tuple) else [value]
                if any(map(callable, listed)):
                    yield f"the code of {name}", value
