"""Identifies the installed Triton without reading all of its library, which is over 400 MB.

Triton's own key hashes that file whole, which takes 0.4 s of every start.
"""

import functools
import importlib.util
import re
from pathlib import Path

from compile_cache.keys.key import opaque

# This is the ELF note in which the linker puts a SHA-1 of what it linked.
_BUILD_ID = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})", re.DOTALL)
_HEAD_BYTES = 4096


@functools.cache
def of_triton() -> str:
    spec = importlib.util.find_spec("triton")
    return of_package(Path(spec.origin).parent) if spec and spec.origin else "not installed"


def of_package(folder: Path) -> str:
    """Covers all of the Python sources, and each native library by its size and build ID."""
    sources = sorted(folder.rglob("*.py"))
    described = [(str(path.relative_to(folder)), opaque(path.read_bytes())) for path in sources]
    described += [(path.name, _of_library(path)) for path in sorted(folder.glob("_C/libtriton*"))]
    return opaque(repr(described))


def _of_library(path: Path) -> str:
    if not path.is_file():  # a folder of type stubs
        return ""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        found = _BUILD_ID.search(head)
        return f"{path.stat().st_size} {found[1].hex()}" if found else opaque(head + file.read())
