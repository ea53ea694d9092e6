"""A remote cache for torch.compile. Setting COMPILE_CACHE_URL is enough; see the README."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from compile_cache.core.stats import Stats

__all__ = ["enable", "stats"]


def enable(
    url: str,
    *,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    namespace: str | None = None,
    mode: str | None = None,
    job: str | None = None,
    timeout: float | str | None = None,
    local_dir: str | os.PathLike[str] | None = None,
    local_size: int | str | None = None,
    frames: bool | None = None,
    shortcuts: bool | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    max_wait: float | str | None = None,
    signing_key_file: str | os.PathLike[str] | None = None,
    trusted_keys: str | None = None,
    trusted_keys_file: str | os.PathLike[str] | None = None,
    vouch_for: str | Iterable[str] | None = None,
) -> None:
    """Turns the cache on, as COMPILE_CACHE_URL does.

    Each argument sets the COMPILE_CACHE_* variable of its name, so child processes inherit it. A
    bad value gives a warning and leaves the cache off. Call it before the first compile, and before
    registering custom operators if you can: their kernels are then known to the keys.
    """
    arguments = dict(locals())
    from compile_cache import hooks
    from compile_cache.core import session

    if not isinstance(vouch_for, str | None):
        arguments["vouch_for"] = ",".join(vouch_for)
    if token_file is not None:
        os.environ.pop("COMPILE_CACHE_TOKEN", None)  # an inherited one would win over the file
    for name, value in arguments.items():
        if value is not None:
            os.environ[f"COMPILE_CACHE_{name.upper()}"] = str(value)
    session.end()
    hooks.install()


def stats() -> Stats:
    """Returns this process's lookups so far. All counts are zero if the cache is off."""
    from compile_cache.core import session
    from compile_cache.core.stats import Stats

    active = session.started()
    return active.stats() if active else Stats()
