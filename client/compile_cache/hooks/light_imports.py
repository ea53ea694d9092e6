"""Loads compiled graphs without importing the compiler that made them, which takes over a second.

PyTorch's loaders and its generated code import Inductor's largest modules for a few trifles. Until
something really imports one of those, these functions get a stand-in with just that trifle.
"""

import builtins
import functools
import importlib.util
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import seams, stand_ins
from compile_cache.keys.ownership import attribute_at
from compile_cache.log import logger

# These import, for nothing, all of AOTAutograd and the Redis client.
_HEAVY_IMPORTERS = ("torch._dynamo.debug_utils", "torch._inductor.remote_cache")
_OPERATOR = re.compile(r"\b(?:torch\.ops\.(\w+\.\w+)|aten\.(\w+))")
_USES_INDUCTOR = re.compile(r"^(?!\s*(from |import |#)).*torch\._inductor", re.M)
_EXTERN_KERNEL = re.compile(r"\bextern_kernels\.(\w+)")


def _import(name: str, scope: Any = None, _: Any = None, taken: Any = (), level: int = 0) -> Any:
    if name == "redis" and not (taken or name in sys.modules) and importlib.util.find_spec(name):
        return stand_ins.DeferredModule(name)
    if taken:
        full = importlib.util.resolve_name("." * level + name, scope and scope.get("__package__"))
        offered = {} if full in sys.modules else stand_ins.by_module().get(full, {})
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
        seams.wrap(module.eval_frame, "get_compiler_fn", _get_compiler_fn)
        tracer = importlib.import_module("torch._dynamo.compiled_autograd").AutogradCompilerInstance
        seams.wrap(tracer, "begin_capture", _begin_capture)
        return
    _import_on_demand()
    seams.wrap(module.FxGraphCache, "cache_hit_post_compile", _cache_hit_post_compile)
    seams.wrap(module, "_reload_python_module", _reload_python_module)
    options = vars(module.config)  # whose setattr takes only options
    serializer = options.get("_cache_config_serializer")
    if getattr(serializer, "__name__", "") == "_serialize_inductor_choices":
        options["_cache_config_serializer"] = functools.partial(_serialize_choices, serializer)


def _serialize_choices(original: seams.Original, options: dict[str, Any]) -> None:
    """With no class set and none registered, it imports the compiler and changes nothing."""
    if options.get("inductor_choices_class") or "torch._inductor.choices" in sys.modules:
        original(options)


def _begin_capture(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    """Compiled autograd runs in Dynamo's sight, and counts on a trace to have imported these."""
    stand_ins.really_import("torch._inductor.compile_fx")
    torch._dynamo.disable(torch.fx.experimental.symbolic_shapes.uninteresting_files)()
    return original(*args, **kwargs)


def _get_compiler_fn(original: seams.Original, compiler_fn: Any) -> Any:
    if _is_worth_it() and type(compiler_fn) is torch._TorchCompileInductorWrapper:
        _import_on_demand()
        for name in _HEAVY_IMPORTERS:
            if name not in sys.modules:
                _import_lightly(name)
    return original(compiler_fn)


def _import_lightly(name: str) -> None:
    """A failure leaves the module to be imported as usual."""
    try:
        spec = importlib.util.find_spec(name)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        vars(module)["__builtins__"] = _light_builtins()
        sys.modules[name] = module
        spec.loader.exec_module(module)
    except Exception:
        sys.modules.pop(name, None)
        logger.debug("%s needs its imports", name, exc_info=True)
        return
    package, _, short = name.rpartition(".")
    setattr(sys.modules[package], short, module)


def _get_compiler_config(original: seams.Original, self: Any) -> Any:
    if not _is_worth_it():
        return original(self)
    config = importlib.import_module("torch._inductor.config")
    _import_on_demand()
    with config.patch(self.config):
        return config.get_config_copy()


def _import_on_demand() -> None:
    """Scripts, and PyTorch itself, count on torch.compile to have imported these modules."""
    for package in ("torch._dynamo", "torch._functorch", "torch._inductor"):
        home = vars(importlib.import_module(package))
        home.setdefault("__getattr__", functools.partial(_submodule, package))


def _submodule(package: str, name: str) -> Any:
    full = f"{package}.{name}"
    asker = sys._getframe(1).f_globals.get("__name__")
    if (full, asker) == ("torch._inductor.debug", "torch._inductor.output_code"):
        return stand_ins.IDLE_DEBUGGER
    if name.startswith("__") or not (full in sys.modules or importlib.util.find_spec(full)):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return stand_ins.really_import(full)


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
    return (
        bool(_USES_INDUCTOR.search(code))
        or not set(_EXTERN_KERNEL.findall(code)) <= set(stand_ins.EXTERN_KERNELS)
        or not all(attribute_at(torch.ops, name) for name in operators)
    )


def hash_details_of_no_graph() -> Any:
    """PyTorch's own ingredients of a key, but for those that a graph brings."""
    codecache = importlib.import_module("torch._inductor.codecache")
    details = object.__new__(codecache.FxGraphHashDetails)
    # It would import every code generator, only to register that each has no custom pass.
    gather = _lightly(type(details).__init__, init_backend_registration=lambda: None)
    try:
        gather(details, None, [torch.empty(0, device="meta")], {}, [])
    except AssertionError:
        raise Bypass(
            "a custom pass has no uuid()", "Make it a CustomGraphPass. Kernels are still reused."
        ) from None
    details.custom_backend_passes = [each for each in details.custom_backend_passes if each]
    return details
