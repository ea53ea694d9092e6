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
    from compile_cache import hooks
    from compile_cache.core import session

    values = {
        "URL": url,
        "TOKEN": token,
        "TOKEN_FILE": token_file,
        "NAMESPACE": namespace,
        "MODE": mode,
        "JOB": job,
        "TIMEOUT": timeout,
        "LOCAL_DIR": local_dir,
        "LOCAL_SIZE": local_size,
        "FRAMES": frames,
        "SHORTCUTS": shortcuts,
        "CA_FILE": ca_file,
        "MAX_WAIT": max_wait,
        "SIGNING_KEY_FILE": signing_key_file,
        "TRUSTED_KEYS": trusted_keys,
        "TRUSTED_KEYS_FILE": trusted_keys_file,
        "VOUCH_FOR": vouch_for if isinstance(vouch_for, str | None) else ",".join(vouch_for),
    }
    if token_file is not None:
        os.environ.pop("COMPILE_CACHE_TOKEN", None)  # an inherited one would win over the file
    for name, value in values.items():
        if value is not None:
            os.environ[f"COMPILE_CACHE_{name}"] = str(value)
    session.end()
    hooks.install()


def stats() -> Stats:
    """Returns this process's lookups so far. All counts are zero if the cache is off."""
    from compile_cache.core import session
    from compile_cache.core.stats import Stats

    active = session.started()
    return active.stats() if active else Stats()
