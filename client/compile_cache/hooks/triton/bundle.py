"""Keeps the Triton kernels bundled with a graph whole, and fit for another machine."""

import re
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.errors import Bypass
from compile_cache.hooks import compat, compiling, damaged_files, patching
from compile_cache.hooks.triton.kernels import check_file_name

_BINARY_BY_PATH = re.compile(r'"/[^"\n]*\.(cubin|hsaco|spv|zebin)"')


def install(module: ModuleType) -> None:
    patching.wrap(module.TritonBundler, "read_and_emit", _read_and_emit)
    if compat.optional("TritonBundler.put_winner"):
        patching.wrap(module.TritonBundler, "put_winner", _put_winner)


def check_storable(compiled_graph: Any) -> None:
    if _BINARY_BY_PATH.search(compiled_graph.source_code):
        raise Bypass(
            "its C++ wrapper loads GPU kernels from this machine's cache folder",
            "Turn cpp_wrapper off to reuse the graph. Its kernels and their tuning are reused.",
        )


def _read_and_emit(original: patching.Original, bundle: Any) -> Any:
    if compiling.is_loading():
        for kernel in bundle.kernel_artifacts:
            for name in (kernel.kernel_hash, *(file.filename for file in kernel.artifacts)):
                check_file_name(name)
            _mend_files(kernel)
        for static in bundle.static_autotuners:
            _move_here(static.kernel)
    return original(bundle)


def _mend_files(kernel: Any) -> None:
    """Mends a kernel's files. Torch 2.11 to 2.16 skip a kernel's folder if anything is in it."""
    from torch._inductor.runtime.runtime_utils import triton_cache_dir
    from torch._inductor.triton_bundler import TritonBundler

    folder = Path(triton_cache_dir(kernel.device), kernel.kernel_hash)
    for file in kernel.artifacts:
        content = file.payload
        if file.filename.endswith(".json"):
            content = content.replace(TritonBundler._REPLACE_BYTES, str(folder).encode())
        damaged_files.mend(folder / file.filename, content)


def _move_here(autotuner: Any) -> None:
    """Repoints a static autotuner, which keeps its writer's path in torch 2.11 to 2.16."""
    from torch._inductor.codecache import get_path

    autotuner.save_cache_hook = None
    if autotuner.filename:
        autotuner.filename = get_path(Path(autotuner.filename).stem, "py")[2]


def _put_winner(original: patching.Original, cls: Any, kernel_hash: str) -> None:
    """Keeps all kernels in the bundle of a graph that the client stores.

    From torch 2.12, once a kernel has run in a compile, PyTorch bundles none that has not
    (https://github.com/pytorch/pytorch/pull/178470).
    """
    if not compiling.current.graphs:
        original(cls, kernel_hash)
