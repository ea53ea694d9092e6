"""Holds all code that knows PyTorch's and Triton's private API. `registry.py` lists each hook.

A hook's `install(module)` runs as soon as `module` has been imported. The rest of PyTorch may be
half imported then, so it may touch only what that module has itself imported.
"""

import functools
import sys
from types import ModuleType

from wrapt import register_post_import_hook

from compile_cache import shortcuts
from compile_cache.hooks import registry


@functools.cache
def install() -> None:
    for name, hook in registry.HOOKS.items():
        for module in hook.modules:
            if module in sys.modules:
                registry.imported_early.add(module)
            register_post_import_hook(functools.partial(_install, name), module)


def _install(hook: str, module: ModuleType) -> None:
    if hook not in registry.withdrawn and (not registry.is_shortcut(hook) or shortcuts.are_on()):
        from compile_cache.hooks import patching

        patching.install(hook, module)
