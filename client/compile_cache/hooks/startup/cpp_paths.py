"""Finds PyTorch's headers and libraries without importing setuptools, which only a build needs.

Torch 2.11 to 2.16 ask `torch.utils.cpp_extension` for them, even to load a kernel that is built.
"""

import builtins
import functools
import importlib.util
import sys
import types
from typing import Any

from compile_cache.hooks import boundary, patching
from compile_cache.hooks.startup.light_imports import lightly

_EXTENSION = "torch.utils.cpp_extension"


def install(cpp_builder: types.ModuleType) -> None:
    patching.wrap(cpp_builder, "_get_torch_related_args", _get_torch_related_args)


def _get_torch_related_args(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if _EXTENSION not in sys.modules:
        light = lightly(original, __builtins__=_importing(_EXTENSION, _private_copy()))
        original = boundary.substitute(original, light)
    return original(*args, **kwargs)


def _importing(package: str, stand_in: Any) -> dict[str, Any]:
    """Returns builtins under which an import from the package gets the stand-in."""

    def load(name: str, *args: Any) -> Any:
        is_ours = name == package or name.startswith(f"{package}.")
        return stand_in if is_ours else builtins.__import__(name, *args)

    return vars(builtins) | {"__import__": load}


class _Classes:
    """Gives an empty class for any name, since the module only derives from those of setuptools."""

    def __getattr__(self, name: str) -> type:
        return type(name, (), {})


@functools.cache
def _private_copy() -> types.ModuleType:
    """Runs the module apart from `sys.modules`, so that a job that imports it gets the real one."""
    spec = importlib.util.find_spec(_EXTENSION)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = _importing("setuptools", _Classes())
    spec.loader.exec_module(module)
    return module
