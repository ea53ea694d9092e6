"""Computes `torch_key`'s hash of PyTorch's source files, in a fraction of PyTorch's time.

Torch 2.11 to 2.16 ask the import system about each of some two thousand files. This lists folders.
"""

import importlib.machinery
import os
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from compile_cache.core import savings
from compile_cache.hooks import boundary, patching

_OTHER_MODULES = (*importlib.machinery.EXTENSION_SUFFIXES, ".pyc")


def install(module: ModuleType) -> None:
    patching.wrap(module, "build_code_hash", _build_code_hash)


def _build_code_hash(original: patching.Original, roots: Any, prefix: str, hasher: Any) -> None:
    with nullcontext() if prefix else savings.timed_as_repeated():
        # After a fault halfway, PyTorch hashes all files again. That hash can only miss.
        _hash_sources(boundary.unrecorded(original), roots, prefix, hasher)


def _hash_sources(original: patching.Original, roots: Any, prefix: str, hasher: Any) -> None:
    modules = _modules_in(roots[0]) if roots and len(roots) == 1 else None
    if modules is None:
        original(roots, prefix, hasher)  # which comes back here for each package
        return
    for name, (path, package) in sorted(modules.items()):
        hasher.update(f"{prefix}{name}".encode())
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            hasher.update(file.readall())
        if package:
            _hash_sources(original, [package], f"{prefix}{name}.", hasher)


def _modules_in(folder: str) -> dict[str, tuple[str, str | None]] | None:
    """Maps each module to its file and any package folder. Returns None unless all are source."""
    modules: dict[str, tuple[str, str | None]] = {}
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return None
    for entry in entries:
        name = entry.name
        if name.endswith(_OTHER_MODULES):
            return None
        if name.endswith(".py") and name.count(".") == 1 and name != "__init__.py":
            modules.setdefault(name[: -len(".py")], (entry.path, None))
        elif "." not in name and os.access(start := f"{entry.path}/__init__.py", os.F_OK):
            modules[name] = start, entry.path
    return modules
