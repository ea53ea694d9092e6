"""Turns the hash details that PyTorch gathers for its own key into named parts."""

import importlib
import pickle
import types
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks.graph_key import gpu_key
from compile_cache.hooks.graph_key.switches import option_parts, value_part
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.hooks.startup.light_imports import lightly
from compile_cache.hooks.triton import build_id
from compile_cache.protocol.parts import Parts

# Other sections of the key describe these.
_REPLACED = ("gm", "example_inputs", "aot_config", "cpp_runtime_thread_count")
_OPTION_TABLES = {
    "inductor_config": "the Inductor option",
    "inductor_config_comms": "the Inductor comms option",
    "autograd_config": "the AOTAutograd option",
    "fx_kwargs": "the compile argument",
}
_RENAMED = {"torch_version": "PyTorch's source code", "system_info": "the GPU or Triton build"}


def parts(details: Any, describer: Describer) -> Parts:
    found: Parts = {}
    for name, value in vars(details).items():
        if name in _OPTION_TABLES:
            options = pickle.loads(value) if isinstance(value, bytes) else value
            found |= option_parts(_OPTION_TABLES[name], options, describer)
        elif name == "default_cuda_device_index":
            found["the current GPU"] = describer.device(torch.device("cuda", value))
        elif name not in _REPLACED:
            found |= value_part(_RENAMED.get(name, f"PyTorch's {name}"), name, value, describer)
    return found


def plain_fields(details: Any) -> frozenset[str]:
    return frozenset(vars(details).keys() - {*_REPLACED, *_OPTION_TABLES})


def _quick_system_info() -> dict[str, str] | None:
    """Stands in for PyTorch's, which hashes all of Triton. `gpu_key` has the GPU and its tools."""
    accelerator = torch.accelerator.current_accelerator()
    if torch._inductor.config.cpu_backend != "cpp" or (accelerator and accelerator.type != "cuda"):
        return None
    return (
        {"triton": build_id.of_triton(), "cuda": str(torch.version.cuda)}
        if gpu_key.has_cuda()
        else {}
    )


def of_no_graph() -> Any:
    codecache = importlib.import_module("torch._inductor.codecache")
    details = object.__new__(codecache.FxGraphHashDetails)
    # It would import every code generator, only to register that each has no custom pass.
    replaced: dict[str, Any] = {"init_backend_registration": lambda: None}
    if (system := _quick_system_info()) is not None:
        replaced["CacheBase"] = types.SimpleNamespace(get_system=lambda: system)
    gather = lightly(type(details).__init__, **replaced)
    try:
        gather(details, None, [torch.empty(0, device="meta")], {}, [])
    except AssertionError:
        raise Bypass(
            "a custom pass has no uuid()", "Make it a CustomGraphPass. Kernels are still reused."
        ) from None
    details.custom_backend_passes = [each for each in details.custom_backend_passes if each]
    details.autograd_config = torch._functorch.config.save_config()
    return details
