"""Makes the key parts for this build of PyTorch, and for the host that its C++ is built for."""

import functools
from pathlib import Path

import torch

from compile_cache.keys.key import opaque
from compile_cache.keys.platform import native_code_parts, python_parts
from compile_cache.protocol.parts import Parts


@functools.cache
def build_parts() -> Parts:
    """Describes PyTorch's binaries. Its Python sources are in its own graph keys."""
    version = torch.version
    # Every kernel includes this header, and it is the one that people patch.
    prefix = Path(torch.__file__).parent / "include/torch/csrc/inductor/cpp_prefix.h"
    build = version.git_version, version.cuda, version.hip, version.debug
    return python_parts() | {
        "the torch version": str(torch.__version__),
        "the torch build": opaque(f"{build} {torch.compiled_with_cxx11_abi()}"),
        "PyTorch's C++ kernel header": opaque(prefix.read_bytes() if prefix.exists() else b""),
    }


def _compiler() -> str | None:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return str(get_cpp_compiler())
    except InvalidCxxCompiler:  # a graph with no C++ in it compiles all the same
        return None


def compiler_parts() -> Parts:
    compiler = _compiler()
    missing = {"the C++ compiler": "missing"}
    return build_parts() | (native_code_parts(compiler) if compiler else missing)


def host_parts() -> Parts:
    """Describes what generated C++ depends on, beyond its graph and Inductor's options."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    isa = {"the vector ISA": str(pick_vec_isa())} if _compiler() else {}
    return compiler_parts() | isa | {"the number of CPU threads": str(torch.get_num_threads())}
