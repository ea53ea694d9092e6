"""Runs PyTorch's code without importing its compiler, which takes over a second.

In torch 2.11 to 2.16, the loaders and generated code import Inductor's largest modules for a few
names. Until something really imports such a module, they get a stand-in with just those names.
"""

import builtins
import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

from compile_cache import shortcuts
from compile_cache.hooks import patching
from compile_cache.hooks.startup import excerpts, stand_ins
from compile_cache.log import logger

_COMPILER = "torch._inductor.compile_fx"
CUDAGRAPH_TREES = "torch._inductor.cudagraph_trees"


def _import(name: str, scope: Any = None, _: Any = None, taken: Any = (), level: int = 0) -> Any:
    if name == "redis" and not (taken or name in sys.modules) and importlib.util.find_spec(name):
        return stand_ins.DeferredModule(name)
    if taken:
        full = importlib.util.resolve_name("." * level + name, scope and scope.get("__package__"))
        offered = {} if full in sys.modules else stand_ins.by_module().get(full, {})
        if full == _COMPILER and full not in sys.modules and _is_for_cudagraphs(scope, taken):
            offered = {name: excerpts.globals_of(full)[name] for name in taken}
        if offered.keys() >= set(taken):
            return types.SimpleNamespace(**offered)
    return builtins.__import__(name, scope, None, taken, level)


def _is_for_cudagraphs(scope: Any, taken: Any) -> bool:
    return tuple(taken) == ("cudagraphify",) or (scope or {}).get("__name__") == CUDAGRAPH_TREES


def light_builtins() -> dict[str, Any]:
    return vars(builtins) | {"__import__": _import} if shortcuts.are_on() else vars(builtins)


def lightly(function: Any, **replaced: Any) -> Callable[..., Any]:
    home = function.__globals__ | {"__builtins__": light_builtins()} | replaced
    copy = types.FunctionType(
        function.__code__, home, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def is_worth_it() -> bool:
    return "torch._inductor.select_algorithm" not in sys.modules


def import_lightly(name: str) -> None:
    """Imports a module with stand-ins. If that fails, it is left to be imported as usual."""
    try:
        spec = importlib.util.find_spec(name)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        vars(module)["__builtins__"] = light_builtins()
        sys.modules[name] = module
        spec.loader.exec_module(module)
    except Exception:
        sys.modules.pop(name, None)
        logger.debug("%s needs its imports", name, exc_info=True)
        return
    package, _, short = name.rpartition(".")
    setattr(sys.modules[package], short, module)


def import_on_demand() -> None:
    """Imports submodules on first use, as code counts on torch.compile to have imported them."""
    for package in ("torch._dynamo", "torch._functorch", "torch._inductor"):
        if "__getattr__" not in vars(module := importlib.import_module(package)):
            patching.replace(module, "__getattr__", functools.partial(_submodule, package))


def _submodule(package: str, name: str) -> Any:
    full = f"{package}.{name}"
    asker = sys._getframe(1).f_globals.get("__name__")
    if (full, asker) == ("torch._inductor.debug", "torch._inductor.output_code"):
        return stand_ins.IDLE_DEBUGGER
    if name.startswith("__") or not (full in sys.modules or importlib.util.find_spec(full)):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return stand_ins.really_import(full)
