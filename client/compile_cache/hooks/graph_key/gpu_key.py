"""Makes the key parts for this machine's GPUs, and for the tools that build their kernels.

PyTorch's keys hold only the GPU's name. Like that name, these go into every key on such a machine.
"""

import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from compile_cache.hooks import compat
from compile_cache.protocol.parts import Parts

# These properties differ between two cards of one model. Any other is keyed.
_OF_ONE_CARD = re.compile("_.*|[lu]uid|pci_.*|total_memory|.*clock_rate|is_multi_gpu_board")
_INDUCTORS_PTXAS = Path(torch.__file__).parent / "bin/ptxas"


@functools.cache
def _properties(device_type: str) -> list[Any]:
    module = getattr(torch, device_type)
    try:
        count = module.device_count() if module.is_available() else 0
        return [module.get_device_properties(index) for index in range(count)]
    except (AssertionError, RuntimeError):  # a child of a fork can use no GPU
        return []


def has_cuda() -> bool:
    return bool(_properties("cuda"))


@functools.cache
def are_all_alike() -> bool:
    models = [model_parts(gpu) for gpu in _properties("cuda")]
    return all(model == models[0] for model in models)


def choose_libdevice() -> None:
    """Switches Triton's libdevice before keying, as a compile may do from torch 2.12."""
    if has_cuda() and not torch.version.hip and importlib.util.find_spec("triton"):
        importlib.import_module("torch._inductor.runtime.compile_tasks")
        if choose := compat.optional("_set_triton_libdevice_path"):
            choose()


def parts() -> Parts:
    """Describes the GPUs, if any. Their number matters only if they are not all alike."""
    found = _model_parts("cuda") | _model_parts("xpu")
    return found | tool_parts(_properties("cuda")) if has_cuda() else found


@functools.cache
def _model_parts(device_type: str) -> Parts:
    models = [model_parts(gpu) for gpu in _properties(device_type)]
    return _merged(models) if models else {}


def _merged(each_gpus: list[Parts]) -> Parts:
    columns = {name: [its[name] for its in each_gpus] for name in each_gpus[0]}
    return {name: ", ".join(row) if len(set(row)) > 1 else row[0] for name, row in columns.items()}


def model_parts(gpu: Any) -> Parts:
    """Describes a GPU by its properties, and not only by its name.

    A slice of a GPU may bear the name of the whole, yet launch grids follow its multiprocessors.
    """
    names = [name for name in dir(gpu) if not _OF_ONE_CARD.fullmatch(name)]
    return {f"the GPU's {name}": str(getattr(gpu, name)) for name in names}


def tool_parts(gpus: Sequence[Any]) -> Parts:
    """Describes the tools of CUDA or ROCm."""
    cudnn = getattr(torch._C, "_cudnn", None)
    found = {"the cuDNN version": str(cudnn.getVersionInt())} if cudnn else {}
    if not importlib.util.find_spec("triton"):
        return found
    from compile_cache.hooks.triton import settings as triton_settings

    triton_settings.check_is_stock()
    if torch.version.hip:
        return found | triton_settings.parts("amd")
    bundled = _INDUCTORS_PTXAS if os.access(_INDUCTORS_PTXAS, os.X_OK) else None
    assemblers = [
        triton_settings.assembler_parts(architecture, unless_chosen=bundled)
        for architecture in sorted({10 * gpu.major + gpu.minor for gpu in gpus})
    ]
    return found | triton_settings.parts("nvidia") | _merged(assemblers)
