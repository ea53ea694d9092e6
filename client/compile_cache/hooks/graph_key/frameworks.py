"""Keys a framework's passes, patches and operators by its source and settings, as it compiles.

A fingerprint of vLLM's would follow its imports through most of the process, for minutes.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

from compile_cache.keys import libraries


class Owner(NamedTuple):
    package: str
    namespaces: tuple[str, ...]  # how the names of its operators begin
    identity: Callable[[], str]  # a digest of its source and settings


owner: ContextVar[Owner | None] = ContextVar("owner", default=None)


def known() -> AbstractContextManager[None]:
    found = owner.get()
    return libraries.knowing(found.package, found.identity()) if found else nullcontext()


def identity() -> str | None:
    return found.identity() if (found := owner.get()) else None


def owns_operator(name: str) -> bool:
    found = owner.get()
    return bool(found and name.startswith(found.namespaces))


def is_own_pass(value: Any) -> bool:
    """Such a pass holds the model and its settings. PyTorch keys its uuid()."""
    found = owner.get()
    is_own = found and libraries.package_of(value) == found.package
    return bool(is_own and hasattr(type(value), "uuid"))
