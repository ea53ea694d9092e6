"""Makes key parts for all that is registered for an operator."""

import functools
import re
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import registry, remedies
from compile_cache.hooks.graph_key import compiler_tables, frameworks, operator_registry, operators
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import is_user_code
from compile_cache.keys.scan import Scans
from compile_cache.protocol.parts import Parts

# Compiled code calls the kernels of these dispatch keys, and tracing does not.
_RUNTIME_KEY = re.compile(
    r"(Sparse(Csr)?|Quantized|Mkldnn)?(CPU|CUDA|HIP|XLA|MPS|IPU|XPU|HPU|VE|MTIA|MAIA|PrivateUse\d)"
)
_EVERY_BACKEND = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_NOUNS = {"Autograd": "the backward", "Meta": "the fake function"}

_rule_scans: Scans[dict[str, list[tuple[Any, Any]]]] = Scans()
_packet_scans: Scans[list[dict[str, Any]]] = Scans()
_overloads: dict[int, list[Any]] = {}


def reached_parts(describer: Describer) -> Parts:
    """Describes each operator that the describer has met, and those that their rules name."""
    parts: Parts = {}
    done: set[str] = set()
    while waiting := describer.operators - done:
        name = min(waiting)
        done.add(name)
        with frameworks.known():
            for overload in operators.overloads_of(name):
                parts |= _overload_parts(overload, describer)
    return parts


def _overload_parts(overload: Any, describer: Describer) -> Parts:
    name = overload.name()
    parts = {
        f"the schema of {name}": opaque(str(overload._schema)),
        f"the set of tags of {name}": opaque(str(sorted(tag.name for tag in overload.tags))),
    }
    if frameworks.owns_operator(name):  # whose kernels may be compiled code
        parts |= describer.part("the framework", frameworks.identity())
    if not torch.fx.node._side_effectful_functions.isdisjoint((overload, overload.overloadpacket)):
        parts[f"has_side_effect of {name}"] = "True"
    for noun, rule in compiler_tables.entries_for(overload, describer.decompositions):
        parts |= describer.part(f"{noun} of {name}", rule)
    # Freezing runs real kernels and bakes their results in.
    folds = torch._inductor.config.freezing
    if describer.before_tracing or folds:
        strict = describer.before_tracing and not frameworks.owns_operator(name)
        for noun, rule, traced in _registered_rules(overload, strict=strict):
            subject = f"{noun} of {name}"
            if traced and describer.before_tracing:
                parts |= describer.part(subject, rule)
            elif not traced:
                parts |= describer.part(subject, rule, runs_later=not folds)
    return parts


def _registered_rules(overload: Any, *, strict: bool) -> Iterator[tuple[str, Any, bool]]:
    """Yields each rule's name, its value, and whether tracing runs it."""
    name = overload.name()
    kernels = operator_registry.kernels_of(name)
    files = operators.registrations(name)
    files.pop("debug", None)
    definition = operators.definition_of(name)
    entry = torch._library.simple_registry.singleton.find(name)
    if definition:
        yield from _definition_rules(definition)
    for key, file in sorted(files.items()):
        if definition and file.endswith("custom_ops.py") and not _is_added(kernels.get(key)):
            continue
        traced = not _RUNTIME_KEY.fullmatch(key) and not (key in _EVERY_BACKEND and "Meta" in files)
        noun = _NOUNS.get(key, f"the {key} kernel")
        if key == "Meta" and entry.fake_impl.kernel and key in kernels:
            yield noun, entry.fake_impl.kernel.func, True
        elif key in kernels:
            yield noun, kernels[key], traced
        elif traced and strict:
            raise _unseen_kernel(f"{noun} of {name}")
        else:
            yield noun, "unseen", traced
    if entry.torch_dispatch_rules._data and not definition:
        yield "the __torch_dispatch__ rule", entry.torch_dispatch_rules._data, True
    if effect := getattr(getattr(entry, "effect", None), "effect", None):
        yield "the side effect", effect, True
    for key, rule in _python_rules(overload):
        yield f"the Python rule for {key}", rule, True


def _definition_rules(definition: Any) -> Iterator[tuple[str, Any, bool]]:
    yield "the body", (definition._backend_fns, definition._disabled_kernel), False
    yield "the fake function", definition._abstract_fn, True
    yield "the backward", (definition._backward_fn, definition._setup_context_fn), True
    yield "the vmap rule", definition._vmap_fn, True
    yield "the __torch_dispatch__ rule", definition._torch_dispatch_fns, True
    casts = {
        name: value for name, value in vars(definition).items() if name.startswith("_autocast")
    }
    yield "the autocast rule", casts, True


def _is_added(kernel: Any) -> bool:
    """Tells whether the user added the kernel to a custom_op's library from outside."""
    return kernel is not None and is_user_code(kernel)


def _python_rules(overload: Any) -> Iterator[tuple[str, Any]]:
    for table in (overload.py_kernels, overload.python_key_table, overload.functorch_table):
        for key, rule in table.items():
            yield getattr(key, "name", None) or key.__name__, rule


def _unseen_kernel(subject: str) -> Bypass:
    return Bypass(
        f"{subject} is compiled code, or was registered before the cache was enabled",
        "Register it from Python, after COMPILE_CACHE_URL is set or enable() is called. "
        + remedies.STEPS_DOWN,
    )


def builtin_overrides(*, before_tracing: bool) -> Iterator[tuple[str, Any, bool]]:
    """Yields the user's rules for built-in operators, and whether only compiled code calls each.

    These are in every key: PyTorch's C++ calls its operators out of our sight.
    """
    for name in sorted(operator_registry.with_users_kernels):
        if not operators.is_custom(name.partition(".")[0]):
            for key, kernel in operator_registry.kernels_of(name, only_users=True).items():
                yield f"the {key} kernel of {name}", kernel, bool(_RUNTIME_KEY.fullmatch(key))
    for name, entry in list(torch._library.simple_registry.singleton._data.items()):
        rules = entry.torch_dispatch_rules._data
        is_users = any(map(is_user_code, rules.values()))
        if is_users and not operators.is_custom(name.partition(".")[0]):
            yield f"the __torch_dispatch__ rule of {name}", rules, False
    overloads = _builtin_overloads()
    tables = chain.from_iterable(map(attrgetter("py_kernels", "python_key_table"), overloads))
    in_force = list(chain.from_iterable(map(dict.values, filter(None, tables))))
    for name, own in _rule_scans.of("", in_force, _users_python_rules, overloads).items():
        yield f"the Python rules of {name}", own, False
    if "torch.library" in registry.imported_early and before_tracing:
        _check_no_unseen_overrides()


def _builtin_overloads() -> list[Any]:
    """Lists those that Python has asked for. They are only ever added, so their number will do."""
    packets = [*vars(torch.ops.aten).values(), *vars(torch.ops.prims).values()]
    members = _packet_scans.of("", packets, _members_of, packets)
    if (count := sum(map(len, members))) not in _overloads:
        held = chain.from_iterable(map(dict.values, members))
        _overloads.clear()
        _overloads[count] = [it for it in held if type(it) is torch._ops.OpOverload]
    return _overloads[count]


def _members_of(packets: list[Any]) -> list[dict[str, Any]]:
    return [vars(packet) for packet in packets if type(packet) is torch._ops.OpOverloadPacket]


def _users_python_rules(overloads: list[Any]) -> dict[str, list[tuple[Any, Any]]]:
    found: dict[str, list[tuple[Any, Any]]] = {}
    for overload in overloads:
        for key, rule in (*overload.py_kernels.items(), *overload.python_key_table.items()):
            if is_user_code(rule):
                found.setdefault(overload.name(), []).append((key, rule))
    return found


def _check_no_unseen_overrides() -> None:
    for registration in list(torch.library._impls):
        namespace, short, key = registration.split("/")
        name = f"{namespace}::{short}"
        if namespace != "aten" or _RUNTIME_KEY.fullmatch(key):
            continue
        if key not in operator_registry.kernels_of(name) and not _is_pytorch_kernel(name, key):
            raise _unseen_kernel(f"the {key} kernel of {name}")


@functools.cache
def _is_pytorch_kernel(name: str, key: str) -> bool:
    return operators.is_pytorch_file(operators.registrations(name).get(key, ""))
