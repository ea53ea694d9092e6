"""What Triton's hooks need to know of PyTorch, without importing it: the job may have none."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from compile_cache.hooks import seams
from compile_cache.session import Session
from compile_cache.worker import WorkerSession


def unwatched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo out of the client when a kernel is launched between a job's graph breaks."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (disable(function) if disable else function)(*args, **kwargs)

    return call


def wrap_unwatched(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    seams.wrap(owner, name, wrapper)
    seams.replace(owner, name, unwatched(getattr(owner, name)))


def is_loading_graph(session: Session) -> bool:
    if isinstance(session, WorkerSession):
        return session.loading_graph
    # With a default, as another thread may be importing it.
    return bool(getattr(sys.modules.get("compile_cache.hooks.compiling"), "is_loading", bool)())
