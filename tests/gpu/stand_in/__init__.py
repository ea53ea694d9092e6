"""A stand-in for NVIDIA's driver, on which the CUDA builds of torch and Triton run unpatched.

A job allocates, loads real cubins, autotunes, and captures and replays CUDA graphs. No kernel runs,
so values mean nothing. It reads these variables:

    STAND_IN_TRACES           a folder for a trace of each process, named by its pid
    STAND_IN_GPUS             how many H100s there are (8)
    STAND_IN_MULTIPROCESSORS  of each (132)
    STAND_IN_HOST             a number that changes their UUIDs, PCI addresses and memory sizes
    STAND_IN_CUDNN_PATCHES    a number that is added to cuDNN's version
"""

import importlib.util
import os
import subprocess
from pathlib import Path

# By package. The runtime's come first: Triton's copies are of another release, but more complete.
_HEADERS = (
    ("nvidia", "cu13/include"),
    ("nvidia", "cudnn/include"),
    ("triton", "backends/nvidia/include"),
)


class Unavailable(Exception):
    pass


def _header_folder(package, within):
    spec = importlib.util.find_spec(package)
    for home in spec.submodule_search_locations if spec else ():
        if (folder := Path(home, within)).is_dir():
            return folder
    raise Unavailable(f"the stand-in driver needs torch's CUDA 13 build, for {package}/{within}")


def build(folder, *, with_nvml=False):
    """Builds it in `folder`. Returns the variables under which a process uses it."""
    library = Path(folder, "libcuda.so.1")
    subprocess.run(
        [
            os.environ.get("CC", "gcc"),
            *("-O1", "-Wall", "-Werror", "-shared", "-fPIC"),
            *(f"-Wl,-soname,{library.name}", "-Wl,-Bsymbolic"),
            *(f"-isystem{_header_folder(*place)}" for place in _HEADERS),
            *sorted(Path(__file__).parent.glob("*.c")),
            *("-o", library, "-ldl"),
        ],
        check=True,
    )
    if with_nvml:
        source, nvml = Path(__file__).parent / "nvml/nvml.c", Path(folder, "libnvidia-ml.so.1")
        subprocess.run([os.environ.get("CC", "gcc"), "-shared", "-o", nvml, source], check=True)
    return {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "TRITON_LIBCUDA_PATH": str(folder),
    }
