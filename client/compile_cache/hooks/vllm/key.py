"""Describes vLLM's settings and its compiler, for the key of a model's frame.

The frame's digests check what the model's code reads. vLLM's own hash is not used: it holds the
model's path, leaves out plug-ins, and cannot say what changed.
"""

import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from compile_cache.hooks.graph_key import frameworks
from compile_cache.hooks.graph_key.switches import value_part
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.hooks.vllm import installation
from compile_cache.keys import libraries
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import attribute_at, user_code_within
from compile_cache.protocol.parts import Parts

# Every setting is keyed but labels and these, so that one that is new costs only a miss.
_NOT_COMPILED = re.compile(
    r"""
    # These say which replica this is.
    model | model_weights | served_model_name | tokenizer | hf_token | instance_id | _commit_hash
    | node_rank | data_parallel_index | _api_process_\w+ | assigned_physical_gpu_ids | numa_bind\w*
    | placement_group | ray_runtime_env | distributed_executor_backend
    # These differ between checkpoints of one architecture.
    | \w+_token_id | transformers_version | (override_)?generation_config
    # These only serve requests.
    | (load|logging|profiler|observability|structured_outputs|reasoning)_config
    | (kv_events|(kv|ec|weight)_transfer)_config | gpu_memory_utilization
    | max_logprobs | logprobs_mode | tokenizer_(mode|revision) | allowed_\w*media_(path|domains)
    # vLLM fills these in as it runs.
    | static_forward_context | traced_files | \w*compilation_time | (en|dis)abled_custom_ops
    | num_[cg]pu_blocks | kv_cache_(memory_bytes|size_tokens|max_concurrency)
    """,
    re.VERBOSE,
)
_MAX_DEPTH = 4


def parts(config: Any, backend: Any, describer: Describer) -> Parts:
    """`backend` is vLLM's own, or None where it calls Inductor directly, as on a CPU."""
    found = installation.parts() | installation.compiler_parts() | installation.model_parts()
    # The source has just been described, and the settings cannot be part of their own digest.
    token = frameworks.owner.set(frameworks.Owner("vllm", (), lambda: "described apart"))
    try:
        for name, value in _settings(config, ""):
            found |= value_part(f"vLLM's {name}", name, value, describer)
        with frameworks.known():
            return found | (_backend_parts(config, backend, describer) if backend else {})
    finally:
        frameworks.owner.reset(token)


def identity(config: Any) -> str:
    """Covers all that the rules of vLLM's operators may read."""
    return opaque(repr(parts(config, None, Describer(before_tracing=True))))


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        own = vars(value) if hasattr(value, "to_dict") else {}  # a model's config has any others
        return {name: getattr(value, name, None) for name in (*names, *own)}
    return vars(value) if hasattr(value, "to_diff_dict") else None


def _settings(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    fields = value if path.endswith("inductor_compile_config") else _fields(value)
    if fields is None or path.count(".") == _MAX_DEPTH:
        if value is not None:
            yield path, value
        return
    for name, held in fields.items():
        if not (_NOT_COMPILED.fullmatch(name) or installation.LABEL.fullmatch(name)):
            yield from _settings(held, f"{path}.{name}".lstrip("."))


def _backend_parts(config: Any, backend: Any, describer: Describer) -> Parts:
    found = {"vLLM's name for the graph": opaque(f"{backend.prefix} {backend.is_encoder}")}
    passes = importlib.import_module("vllm.compilation.passes.inductor_pass")
    for name, value in backend.inductor_config.items():
        if isinstance(value, passes.InductorPass):
            with passes.pass_context(config.compilation_config.get_compile_ranges()[0]):
                found[f"the uuid() of {name}"] = opaque(str(value.uuid()))
    for name, patch in (*_patches(), *_foreign_implementations()):
        # Most are only imported from other libraries, which are described by their versions.
        found |= describer.part(f"the patch on {name}", patch, runs_later=True)
    return found


def _patches() -> Iterator[tuple[str, Any]]:
    """Yields what the job has put in place of the functions and methods of vLLM's compiler."""
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.compilation."):
            own: list[Any] = [
                it for it in vars(module).values() if getattr(it, "__module__", "") == name
            ]
            for owner in [module] + [it for it in own if inspect.isclass(it)]:
                for label, held in list(vars(owner).items()):
                    if any(map(_is_foreign, user_code_within(held))):
                        yield f"{owner.__name__}.{label}", held


def _foreign_implementations() -> Iterator[tuple[str, Any]]:
    """Yields what the job has registered for vLLM's IR operators, which its passes trace."""
    for name, operator in (attribute_at("vllm.ir.op", "IrOp.registry") or {}).items():
        for provider, implementation in operator.impls.items():
            if own := list(filter(_is_foreign, vars(implementation).values())):
                yield f"{name} by {provider}", own


def _is_foreign(code: Any) -> bool:
    return type(code) is FunctionType and libraries.package_of(code) not in ("vllm", "")
