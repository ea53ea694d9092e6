"""Loads compiled graphs without importing the compiler, which torch 2.11 to 2.16 would import."""

import importlib
import re
import sys
import types
from pathlib import Path
from typing import Any

import torch

from compile_cache.hooks import boundary, compat, patching
from compile_cache.hooks.startup import stand_ins
from compile_cache.hooks.startup.light_imports import (
    CUDAGRAPH_TREES,
    import_lightly,
    import_on_demand,
    is_worth_it,
    light_builtins,
    lightly,
)
from compile_cache.keys.ownership import attribute_at

# Each begins with plain text, which a search finds quickly in a megabyte of source.
_OPERATOR = re.compile(r"torch\.ops\.(\w+\.\w+)")
_ATEN_OPERATOR = re.compile(r"aten\.\w+")
_EXTERN_KERNEL = re.compile(r"extern_kernels\.(\w+)")


def install(codecache: types.ModuleType) -> None:
    import_on_demand()
    patching.wrap(codecache.FxGraphCache, "cache_hit_post_compile", _cache_hit_post_compile)
    patching.wrap(codecache, "_reload_python_module", _reload_python_module)
    output_code = importlib.import_module("torch._inductor.output_code")
    for name in ("cudagraph_post_compile", "cudagraph_partition_post_compile"):
        patching.wrap(output_code, name, _cudagraph_post_compile)
    if serializer := compat.choices_serializer(codecache.config):
        light = patching.contained(serializer, _serialize_choices)
        patching.replace(codecache.config, "_cache_config_serializer", light)


def _serialize_choices(original: patching.Original, options: dict[str, Any]) -> None:
    """From torch 2.15, PyTorch's serializer imports the compiler even if it has nothing to do."""
    if options.get("inductor_choices_class") or "torch._inductor.choices" in sys.modules:
        original(options)


def _cache_hit_post_compile(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if is_worth_it():
        original = boundary.substitute(original, lightly(original))
    return original(*args, **kwargs)


def _cudagraph_post_compile(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    if is_worth_it() and CUDAGRAPH_TREES not in sys.modules:
        import_lightly(CUDAGRAPH_TREES)
    return _cache_hit_post_compile(original, *args, **kwargs)


def _reload_python_module(
    original: patching.Original, key: str, path: str, *args: Any, **kw: Any
) -> Any:
    if not is_worth_it():
        return original(key, path, *args, **kw)
    if _needs_the_compiler(Path(path).read_text(encoding="utf-8")):
        importlib.import_module("torch._inductor.compile_fx")
        return original(key, path, *args, **kw)

    def light_module(name: str) -> types.ModuleType:
        module = types.ModuleType(name)
        vars(module)["__builtins__"] = light_builtins()
        return module

    reload = boundary.substitute(original, lightly(original, ModuleType=light_module))
    return reload(key, path, *args, **kw)


def _needs_the_compiler(source: str) -> bool:
    """Tells whether generated code uses an operator or module that only the compiler defines."""
    lines = map(str.lstrip, source.splitlines())
    code = "\n".join(line for line in lines if not line.startswith(("#", "from ", "import ")))
    operators = {*_OPERATOR.findall(code), *_ATEN_OPERATOR.findall(code)}
    return (
        "torch._inductor" in code
        or not set(_EXTERN_KERNEL.findall(code)) <= set(stand_ins.EXTERN_KERNELS)
        or not all(attribute_at(torch.ops, name) for name in operators)
    )
