"""Keeps `torch.compile()` from importing the compiler, which torch 2.11 to 2.16 would import."""

import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import patching
from compile_cache.hooks.startup import stand_ins
from compile_cache.hooks.startup.light_imports import import_lightly, import_on_demand, is_worth_it

# These import all of AOTAutograd and the Redis client, which a hit does not need.
_HEAVY_IMPORTERS = ("torch._dynamo.debug_utils", "torch._inductor.remote_cache")


def install(dynamo: ModuleType) -> None:
    patching.wrap(torch._TorchCompileInductorWrapper, "get_compiler_config", _get_compiler_config)
    patching.wrap(dynamo.eval_frame, "get_compiler_fn", _get_compiler_fn)
    tracer = importlib.import_module("torch._dynamo.compiled_autograd").AutogradCompilerInstance
    patching.wrap(tracer, "begin_capture", _begin_capture)


def _get_compiler_config(original: patching.Original, self: Any) -> Any:
    if not is_worth_it():
        return original(self)
    config = importlib.import_module("torch._inductor.config")
    import_on_demand()
    with config.patch(self.config):
        return config.get_config_copy()


def _get_compiler_fn(original: patching.Original, compiler_fn: Any) -> Any:
    if is_worth_it() and type(compiler_fn) is torch._TorchCompileInductorWrapper:
        import_on_demand()
        for name in _HEAVY_IMPORTERS:
            if name not in sys.modules:
                import_lightly(name)
    return original(compiler_fn)


def _begin_capture(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    """Imports what compiled autograd expects a trace to have imported, out of Dynamo's sight."""
    stand_ins.really_import("torch._inductor.compile_fx")
    torch._dynamo.disable(torch.fx.experimental.symbolic_shapes.uninteresting_files)()
    return original(*args, **kwargs)
