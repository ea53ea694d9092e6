"""Makes the key parts that Inductor's timings depend on: the device's model and the software."""

import functools
import re

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import cache_switches, toolchain
from compile_cache.hooks.graph_key import gpu_key
from compile_cache.keys.key import opaque
from compile_cache.keys.platform import first_core
from compile_cache.protocol.parts import Parts

# These lines of /proc/cpuinfo name the model, on x86 and on Arm.
_CPU_MODEL = re.compile(r"(?:model name|model|CPU implementer|CPU part)\s*:(.*)")


def check_tuning_cache_enabled(*, local_cache: bool) -> None:
    cache_switches.check_caches_enabled()
    if not local_cache:
        raise Bypass(
            "PyTorch's autotuning cache is switched off",
            "Set torch._inductor.config.autotune_local_cache to True.",
        )


def device_parts(device_type: str, index: int | None) -> Parts:
    """Describes the device without its index, so that ranks share their choices."""
    from torch._inductor.codecache import torch_key

    parts = {"PyTorch's source code": opaque(torch_key())}
    if tag := torch.compiler.config.cache_key_tag:
        parts["the cache key tag"] = opaque(tag)
    if device_type == "cpu":
        return parts | toolchain.host_parts() | {"the CPU model": _cpu_model()}
    module = torch.get_device_module("cuda" if device_type == "hip" else device_type)
    gpu = module.get_device_properties(module.current_device() if index is None else index)
    parts |= toolchain.build_parts() | gpu_key.model_parts(gpu)
    gpu_key.choose_libdevice()
    return parts | gpu_key.tool_parts([gpu]) if module is torch.cuda else parts


@functools.cache
def _cpu_model() -> str:
    lines = map(_CPU_MODEL.match, first_core().splitlines())
    return " ".join(line[1].strip() for line in lines if line)
