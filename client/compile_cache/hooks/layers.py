"""Tells each hook whether its layer is on. A layer is off once a hook that it needs is broken."""

import functools
import importlib

from compile_cache.core import session
from compile_cache.hooks import patching, registry
from compile_cache.log import warn_once


def session_for(layer: str) -> session.Session | None:
    """Returns the session, or None if the layer is off and PyTorch should carry on alone."""
    if (active := session.current()) is None:
        return None
    active.count_hook_faults()
    hooks = _installed_hooks(layer)
    return active if hooks and registry.broken.keys().isdisjoint(hooks) else None


@functools.cache
def _installed_hooks(layer: str) -> list[str]:
    """Installs all that the layer needs. Returns none of them if one does not fit."""
    hooks = [name for name, hook in registry.HOOKS.items() if layer in hook.layers]
    for hook in hooks:
        try:
            for module in registry.HOOKS[hook].modules:
                importlib.import_module(module)
        except Exception as error:
            patching.withdraw(hook, error)
        if hook in registry.withdrawn:
            warn_once(
                "client",
                f"this PyTorch is not one that the client knows ({registry.broken[hook]}), so "
                f"these layers are off: {', '.join(registry.layers_needing(hook))}. "
                "The job compiles as usual.",
            )
            return []
    return hooks
