"""Makes key parts for all that Triton's compiler reads beside a kernel, without importing torch."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars

from compile_cache.errors import Bypass
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

# A knob of these groups is keyed unless it is known to leave the binary alone.
_GROUPS = ("compilation", "language", "runtime")
_INCIDENTAL = re.compile(
    "listener|.*_hook|always_compile|front_end_debugging|dump_(ir|nvptx|amdgcn|ptxas_log)"
    "|cuobjdump|nvdisasm|lib(cuda|hip)_path"
    # What these name is keyed, and not where it is.
    "|ptxas|ptxas_blackwell|libdevice_path"
)
# This many bytes cover a wrapper script, or a program's headers with its build id.
_LEADING_BYTES = 1 << 16


def check_is_stock() -> None:
    """Raises Bypass if files or code that no key holds can change a kernel."""
    causes = [name for name in get_cache_invalidating_env_vars() if "PLUGIN" in name]
    if triton.knobs.compilation.override:
        causes.append("TRITON_KERNEL_OVERRIDE")
    if getattr(triton.knobs.runtime, "add_stages_inspection_hook", None):
        causes.append("triton.knobs.runtime.add_stages_inspection_hook")
    if causes:
        raise Bypass(f"{causes[0]} changes Triton's compiler", f"Unset {causes[0]}.")


def parts(backend: str) -> Parts:
    """Describes Triton's variables and knobs. `backend` is its name for the GPU's maker."""
    found = {f"${name}": opaque(value) for name, value in get_cache_invalidating_env_vars().items()}
    for group in (*_GROUPS, backend):
        knobs = getattr(triton.knobs, group, None)
        for name in dir(knobs) if knobs else ():
            if name.startswith("_") or hasattr(triton.knobs.base_knobs, name):
                continue
            if not _INCIDENTAL.fullmatch(name) and not callable(value := getattr(knobs, name)):
                found |= _knob_part(f"{group}.{name}", value)
    if backend == "nvidia":
        # Triton reads PTXAS_OPTIONS once, on import.
        found |= _knob_part("nvidia.ptxas_options in effect", _nvidia().CUDAOptions.ptx_options)
        if libdevice := triton.knobs.nvidia.libdevice_path:
            found["Triton's libdevice"] = _nvidia().file_hash(libdevice)
    return found


def _knob_part(name: str, value: Any) -> Parts:
    if value is None or value == "":
        return {}
    return {f"the Triton knob {name}": str(value) if type(value) is bool else opaque(str(value))}


def _nvidia() -> Any:
    return sys.modules["triton.backends.nvidia.compiler"]


def assembler_parts(architecture: int, *, unless_chosen: Path | None = None) -> Parts:
    """Describes ptxas. Inductor switches to `unless_chosen` if TRITON_PTXAS_PATH is not set."""
    ptxas = _nvidia().get_ptxas(architecture).path
    will_switch = unless_chosen and "TRITON_PTXAS_PATH" not in os.environ
    if will_switch and ptxas == triton.knobs.nvidia.ptxas.path:
        ptxas = str(unless_chosen)
    return {"ptxas": _describe_program(ptxas)}


@functools.cache
def _describe_program(name: str) -> str:
    path = Path(shutil.which(name) or name)
    banner = subprocess.run([path, "--version"], capture_output=True, check=True).stdout
    with path.open("rb") as file:
        build = opaque(banner + file.read(_LEADING_BYTES) + b"%d" % path.stat().st_size)
    version = re.search(rb"\bV(\d[\d.]*)", banner)
    return f"{version[1].decode() if version else 'unknown'} (build {build[1:17]})"
