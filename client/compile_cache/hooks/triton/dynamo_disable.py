"""Keeps Dynamo out of Triton's hooks, without importing torch: the job may have none."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from compile_cache.hooks import patching


def disabled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Disables Dynamo in a hook, which it would trace if a kernel launches at a graph break."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (disable(function) if disable else function)(*args, **kwargs)

    return call


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    patching.wrap(owner, name, wrapper)
    patching.replace(owner, name, disabled(getattr(owner, name)))
