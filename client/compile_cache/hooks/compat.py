"""Holds every difference between the releases of PyTorch that the hooks support.

The code asks what a release has, and never for its number, since users also run nightlies and
vendors' builds. Each case names its releases, so that it can go when the last of them does.
"""

import copy
import re
import sys
import types
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from compile_cache.keys.ownership import attribute_at

# Frames are on by default only on these. docs/porting.md says how to add one.
AUDITED_TORCH = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
AUDITED_PYTHON = ("3.10", "3.11", "3.12", "3.13", "3.14")

_HEURISTICS = "torch._inductor.runtime.triton_heuristics"
# These names are optional. Each has its module and the first supported release that has it. A
# contract test checks each, as a rename would otherwise turn a workaround off unnoticed.
OPTIONAL = {
    "_set_triton_ptxas_path": ("torch._inductor.runtime.compile_tasks", "2.11"),
    "_set_triton_libdevice_path": ("torch._inductor.runtime.compile_tasks", "2.12"),
    "TritonBundler.put_winner": ("torch._inductor.triton_bundler", "2.12"),
    "CachingAutotuner._combo_sequential_autotune": (_HEURISTICS, "2.12"),
    "CachingAutotuner._release_static_launchers_except": (_HEURISTICS, "2.13"),
    "CacheabilityValidator": ("torch._inductor.codecache", "2.13"),
    "is_opaque_type": ("torch._library.opaque_object", "2.11"),
    "is_custom_class": ("torch._library.opaque_object", "2.14"),
    "PythonModuleVariable.tp_getattro_impl": ("torch._dynamo.variables.misc", "2.14"),
    "capturing": ("torch.compiler._runtime_cache", "2.16"),
    "has_frozen_cpp_kernels": ("torch.compiler._runtime_cache", "2.16"),
}


def optional(name: str) -> Any:
    """Returns the named object, or None if this release lacks it or its module is not imported."""
    return attribute_at(OPTIONAL[name][0], name)


def unaudited_release() -> str | None:
    """Names this torch or Python if it is not audited, as no nightly or release candidate is."""
    final = re.fullmatch(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.*)?", str(torch.__version__))
    if not (final and final[1] in AUDITED_TORCH):
        return f"torch {torch.__version__}"
    python = "{}.{}".format(*sys.version_info)
    return None if python in AUDITED_PYTHON else f"Python {python}"


def qualified_name(code: types.CodeType) -> str:
    """Returns the code's qualified name, or its plain name on Python 3.10."""
    return str(getattr(code, "co_qualname", code.co_name))


def loaded_by_try_load(result: Any) -> Any:
    """From 2.13, AOTAutogradCache.try_load returns the AOTConfig beside what it loaded."""
    return result[0] if isinstance(result, tuple) else result


def try_load_result(result: Any, loaded: Any) -> Any:
    return (loaded, *result[1:]) if isinstance(result, tuple) else loaded


def sanitized_for_key(module: Any) -> AbstractContextManager[Any]:
    """In 2.11, autograd_cache_key leaves it to its caller to hide the graph's debugging notes."""
    sanitize = torch._functorch._aot_autograd.autograd_cache.sanitize_gm_for_cache
    return sanitize(module) if isinstance(module, torch.fx.GraphModule) else nullcontext()


def set_bw_compiler(backward_compiler: Any, bw_compiler: Any) -> None:
    """Sets the backward's compiler, which in 2.12 is taken from the AOTConfig."""
    backward_compiler.bw_compiler = bw_compiler
    if "bw_compiler" not in type(backward_compiler).__dataclass_fields__:
        backward_compiler.aot_config = copy.copy(backward_compiler.aot_config)
        backward_compiler.aot_config.bw_compiler = bw_compiler


def forward_device_box(compiler_config_extra: Any) -> Any:
    """Returns the forward's BoxedDeviceIndex, whose field is named forward_device before 2.15."""
    fields = vars(compiler_config_extra)
    return fields.get("forward_device_index") or fields["forward_device"]


def choices_serializer(inductor_config: Any) -> Any:
    """From 2.15, saving Inductor's options calls this function, which imports the compiler."""
    serializer = vars(inductor_config).get("_cache_config_serializer")
    is_known = getattr(serializer, "__name__", "") == "_serialize_inductor_choices"
    return serializer if is_known else None


def module_getattr_method() -> str:
    """Returns the method by which Dynamo reads a module's attribute, which 2.14 renamed."""
    is_renamed = optional("PythonModuleVariable.tp_getattro_impl")
    return "tp_getattro_impl" if is_renamed else "var_getattr"


def cache_entries(compile_arguments: dict[str, Any]) -> Any:
    """From 2.13, Dynamo's guard builder takes all of a code's cache entries, not just the first."""
    return compile_arguments.get("cache_entries", compile_arguments["cache_entry"])


def code_id(code: types.CodeType, closure: Any) -> Any:
    """Makes PGO's CodeId. From 2.12, it tells frames apart by their closures too."""
    make = torch._dynamo.pgo.CodeId.make
    return make(code, closure) if make.__code__.co_argcount > 1 else make(code)


def settle_compile_on_one_rank() -> None:
    """From 2.14, a first compile leaves it set to its default, which collectives see as traced."""
    config = torch.compiler.config
    if hasattr(config, "compile_on_one_rank"):
        config.compile_on_one_rank = config.compile_on_one_rank


def skip_applies_to_code(unsupported: Exception) -> bool:
    """From 2.15, Dynamo can skip one call of a function, and not its code for good."""
    return getattr(unsupported, "apply_to_code", True)


def is_on_the_attribute_itself(guard: Any) -> bool:
    """2.11 puts HASATTR on the attribute, which may be absent. From 2.12 it is on the owner.

    See https://github.com/pytorch/pytorch/pull/176032.
    """
    return guard.create_fn is torch._dynamo.guards.GuardBuilder.HASATTR


def taken_from_code(function: Any, attribute: Any) -> tuple[Any, ...]:
    """From 2.15, Dynamo may read a function's name or docstring from its code instead."""
    if type(function) is types.FunctionType and attribute in ("__name__", "__doc__"):
        return function.__code__.co_name, *function.__code__.co_consts[:1]
    return ()


def add_fx_annotation(guards_state: Any) -> None:
    """From 2.16, a frame has a guard on the FX annotation that it runs under."""
    if hasattr(guards_state, "fx_annotation"):
        guards_state.fx_annotation = torch.fx.traceback._get_current_annotation()


def loads_probes_each_time(vec_isa: type[Any]) -> bool:
    """Torch 2.13 loads each probe in a new process even on a warm disk; 2.16 marks it as done."""
    return (
        hasattr(vec_isa, "_probe_load") and ".load_ok" not in vec_isa.check_build.__code__.co_consts
    )


def has_passing_capturable() -> bool:
    """From 2.15, Dynamo makes an optimizer `capturable` only while its state is made."""
    return hasattr(torch._dynamo.variables.optimizer.OptimizerVariable, "_safe_to_set_capturable")


# Dynamo may run a graph inside a context. This maps each wrapper's name to the variable that holds
# the graph, and to the context.
GRAPH_WRAPPERS = {
    "_tf_disabled_wrapper": ("real_compiled_fn", "_C.DisableTorchFunctionSubclass"),  # 2.13 to 2.15
    "_tf_subclass_disabled_wrapper": ("subclass_compiled_fn", "_C.DisableTorchFunctionSubclass"),
    "_clear_modes_wrapper": (  # from 2.16, as is the one above
        "mode_compiled_fn",
        "_dynamo.utils.temporarily_clear_torch_function_mode_stack",
    ),
}
