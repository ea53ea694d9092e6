"""Notes the plug-ins that vLLM loads, since they may change how it compiles."""

from types import ModuleType
from typing import Any

from compile_cache.hooks import patching
from compile_cache.keys import libraries

# These only serve requests, and the process that compiles may not have loaded them.
_ELSEWHERE = ("io_processor_plugins", "stat_logger_plugins", "endpoint_plugins")

# This maps each plug-in's name to its package.
loaded: dict[str, str] = {}


def install(module: ModuleType) -> None:
    patching.wrap(module, "load_plugins_by_group", _load_plugins_by_group)


def _load_plugins_by_group(original: patching.Original, group: str, *args: Any, **kw: Any) -> Any:
    found = original(group, *args, **kw)
    if not group.endswith(_ELSEWHERE):
        packages = {name: libraries.package_of(function) for name, function in found.items()}
        loaded.update({name: it for name, it in packages.items() if it != "vllm"})
    return found
