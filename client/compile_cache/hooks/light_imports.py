"""Loads compiled graphs without importing the compiler that made them, which takes over a second.

PyTorch's loaders and its generated code import Inductor's largest modules for a few trifles. Until
something really imports one of those, these functions get a stand-in with just that trifle.
"""

import builtins
import importlib.util
import pkgutil
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from compile_cache.hooks import seams
from compile_cache.keys.ownership import attribute_at

# The library calls that generated code makes most, and what Inductor binds each to.
EXTERN_KERNELS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_OPERATOR = re.compile(r"\b(?:torch\.ops\.(\w+\.\w+)|aten\.(\w+))")
_USES_INDUCTOR = re.compile(r"^(?!\s*(from |import |#)).*torch\._inductor", re.M)


class _ExternKernels:
    def __getattr__(self, name: str) -> Any:
        if name in EXTERN_KERNELS and "torch._inductor.select_algorithm" not in sys.modules:
            kernel = getattr(torch, name)
        else:
            real = importlib.import_module("torch._inductor.select_algorithm").extern_kernels
            kernel = getattr(real, name)
        setattr(self, name, kernel)
        return kernel


class _IdleDebugger:
    """Each call of a compiled graph asks whether its run is being recorded."""

    RECORD_GRAPH_EXECUTION = False

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("torch._inductor.debug"), name)


_IDLE_DEBUGGER = _IdleDebugger()


@dataclass(frozen=True)
class Deferred:
    """A function that an entry names, and that only a compile would call."""

    module: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return pkgutil.resolve_name(f"{self.module}:{self.name}")(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.module}:{self.name}",)


def deferred(module: str, name: str) -> Deferred | None:
    is_wanted = (module, name) == ("torch._inductor.decomposition", "select_decomp_table")
    return Deferred(module, name) if is_wanted and module not in sys.modules else None


def stand_ins() -> dict[str, dict[str, Any]]:
    return {
        "torch._inductor.select_algorithm": {"extern_kernels": _ExternKernels()},
        "torch._inductor.codegen.memory_planning": {"_align": torch._inductor.utils._align},
        # No one can have set this hook on a class that does not exist yet.
        "torch._inductor.graph": {"GraphLowering": types.SimpleNamespace(save_output_code=None)},
        # Called only for a graph with Triton kernels in it.
        "torch._inductor.codegen.wrapper": {
            "user_defined_triton_kernel_transitive_closure_source_code": _triton_source
        },
    }


def _triton_source(*args: Any, **kwargs: Any) -> Any:
    wrapper = importlib.import_module("torch._inductor.codegen.wrapper")
    return wrapper.user_defined_triton_kernel_transitive_closure_source_code(*args, **kwargs)


def _import(name: str, scope: Any = None, _: Any = None, taken: Any = (), level: int = 0) -> Any:
    if taken:
        full = importlib.util.resolve_name("." * level + name, scope and scope.get("__package__"))
        offered = {} if full in sys.modules else stand_ins().get(full, {})
        if offered.keys() >= set(taken):
            return types.SimpleNamespace(**offered)
    return builtins.__import__(name, scope, None, taken, level)


def _light_builtins() -> dict[str, Any]:
    return vars(builtins) | {"__import__": _import}


def _lightly(function: Any, **replaced: Any) -> Callable[..., Any]:
    home = function.__globals__ | replaced | {"__builtins__": _light_builtins()}
    copy = types.FunctionType(
        function.__code__, home, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _is_worth_it() -> bool:
    return "torch._inductor.select_algorithm" not in sys.modules


def install(module: types.ModuleType) -> None:
    if module.__name__ == "torch._dynamo":
        seams.wrap(torch._TorchCompileInductorWrapper, "get_compiler_config", _get_compiler_config)
        return
    _import_on_demand()
    seams.wrap(module.FxGraphCache, "cache_hit_post_compile", _cache_hit_post_compile)
    seams.wrap(module, "_reload_python_module", _reload_python_module)


def _get_compiler_config(original: seams.Original, self: Any) -> Any:
    if not _is_worth_it():
        return original(self)
    config = importlib.import_module("torch._inductor.config")
    _import_on_demand()
    with config.patch(self.config):
        return config.get_config_copy()


def _import_on_demand() -> None:
    """Scripts, and PyTorch itself, count on torch.compile to have imported Inductor's modules."""
    vars(torch._inductor).setdefault("__getattr__", _submodule)


def _submodule(name: str) -> Any:
    if name == "debug" and sys._getframe(1).f_globals["__name__"] == "torch._inductor.output_code":
        return _IDLE_DEBUGGER
    full = f"torch._inductor.{name}"
    if name.startswith("__") or not (full in sys.modules or importlib.util.find_spec(full)):
        raise AttributeError(f"module 'torch._inductor' has no attribute {name!r}")
    return importlib.import_module(full)


def _cache_hit_post_compile(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    return (_lightly(original) if _is_worth_it() else original)(*args, **kwargs)


def _reload_python_module(
    original: seams.Original, key: str, path: str, *args: Any, **kw: Any
) -> Any:
    if not _is_worth_it():
        return original(key, path, *args, **kw)
    if _needs_the_compiler(Path(path).read_text(encoding="utf-8")):
        importlib.import_module("torch._inductor.compile_fx")
        return original(key, path, *args, **kw)

    def light_module(name: str) -> types.ModuleType:
        module = types.ModuleType(name)
        vars(module)["__builtins__"] = _light_builtins()
        return module

    return _lightly(original, ModuleType=light_module)(key, path, *args, **kw)


def _needs_the_compiler(source: str) -> bool:
    """Importing it also defines some operators, and modules that code may name in full."""
    code = "\n".join(line for line in source.splitlines() if not line.lstrip().startswith("#"))
    operators = {full or f"aten.{short}" for full, short in _OPERATOR.findall(code)}
    return bool(_USES_INDUCTOR.search(code)) or not all(
        attribute_at(torch.ops, name) for name in operators
    )


def hash_details_of_no_graph() -> Any:
    """PyTorch's own ingredients of a key, but for those that a graph brings."""
    codecache = importlib.import_module("torch._inductor.codecache")
    details = object.__new__(codecache.FxGraphHashDetails)
    # It would import every code generator, only to register that each has no custom pass.
    gather = _lightly(type(details).__init__, init_backend_registration=lambda: None)
    gather(details, None, [torch.empty(0, device="meta")], {}, [])
    details.custom_backend_passes = [each for each in details.custom_backend_passes if each]
    return details
