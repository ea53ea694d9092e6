"""Stands in for the few names for which a hit would import Inductor's largest modules.

Each stand-in imports the real thing when it is really used.
"""

import importlib
import pkgutil
import sys
import types
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache import shortcuts

# Generated code calls these extern kernels most. Inductor binds each to `torch.<name>`.
EXTERN_KERNELS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
# These are imported on the way to a hit, and called only by a compile.
_DEFERRED_FUNCTIONS = {
    "torch._inductor.decomposition": ("select_decomp_table",),
    "torch._inductor.codegen.wrapper": (
        "user_defined_triton_kernel_transitive_closure_source_code",
        "user_defined_triton_kernel_specialization",  # from torch 2.16
    ),
    "torch._dynamo.testing": ("rand_strided",),
}


def really_import(name: str) -> Any:
    """Imports a module with Dynamo disabled, or Dynamo would trace it while it is half imported."""
    return torch._dynamo.disable(importlib.import_module)(name)


class _ExternKernels:
    def __getattr__(self, name: str) -> Any:
        if name in EXTERN_KERNELS and "torch._inductor.select_algorithm" not in sys.modules:
            kernel = getattr(torch, name)
        else:
            real = really_import("torch._inductor.select_algorithm").extern_kernels
            kernel = getattr(real, name)
        setattr(self, name, kernel)
        return kernel


@dataclass(frozen=True)
class Deferred:
    """Stands in for a function that an entry names, and that only a compile would call."""

    module: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(really_import(self.module), self.name)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.module}:{self.name}",)


def deferred(module: str, name: str) -> Deferred | None:
    is_wanted = name in _DEFERRED_FUNCTIONS.get(module, ()) and shortcuts.are_on()
    return Deferred(module, name) if is_wanted and module not in sys.modules else None


class DeferredModule:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(really_import(self.__name), attribute)


class _IdleDebugger(DeferredModule):
    """Stands in for `_inductor.debug`, which each compiled call asks whether it is recorded."""

    RECORD_GRAPH_EXECUTION = False


IDLE_DEBUGGER = _IdleDebugger("torch._inductor.debug")


def by_module() -> dict[str, dict[str, Any]]:
    return {
        "torch._inductor.select_algorithm": {"extern_kernels": _ExternKernels()},
        "torch._inductor.codegen.memory_planning": {
            "_align": Deferred("torch._inductor.utils", "_align")
        },
        # No one can have set this hook on a class that does not exist yet.
        "torch._inductor.graph": {"GraphLowering": types.SimpleNamespace(save_output_code=None)},
        **{
            module: {name: Deferred(module, name) for name in names}
            for module, names in _DEFERRED_FUNCTIONS.items()
        },
    }
