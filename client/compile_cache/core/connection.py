"""Opens the part of a session that can start while the job is still importing torch."""

import dataclasses

# Exit handlers run last to first. This one waits for child processes, so it must be registered
# before weakref's, which urllib3 registers and by which vLLM stops its engine.
import multiprocessing.util  # noqa: F401
import os
from collections.abc import Callable

from compile_cache import locations
from compile_cache.backends.base import Backend, Count
from compile_cache.core.fetcher import Fetcher
from compile_cache.core.local import LocalTier
from compile_cache.core.prefetch import Prefetch
from compile_cache.core.stats import StatsRecorder
from compile_cache.log import logger
from compile_cache.settings import Settings, read_settings


def open_backend(settings: Settings, count: Count) -> Backend:
    """Returns the back end that the URL names. It sends no request yet, and reads no file."""
    if locations.is_server(settings.url) and locations.SEPARATOR not in settings.url:
        from compile_cache.backends.http import HttpBackend

        return HttpBackend(settings, count)
    from compile_cache.core.chain import Chain

    return Chain(settings, count)


class Connection:
    """Holds a back end, this machine's copies of its entries, and the prefetch from it."""

    def __init__(
        self, settings: Settings, open_backend: Callable[[Settings, Count], Backend] = open_backend
    ) -> None:
        self.settings = settings
        self.recorder = StatsRecorder()
        self.backend = open_backend(settings, self.recorder.add)
        self.local = LocalTier(
            settings.local_dir, settings.url, settings.namespace, settings.local_size
        )
        self.local.adopt_released_copies()
        self.fetcher = Fetcher(self.backend, self.local)
        self.prefetch = Prefetch(settings, self.fetcher)


# This holds the connection that was opened before the session, or None once one has started.
_early: list[Connection | None] = []


def open_early() -> None:
    """Starts the prefetch. It gives no warning, since the script may still change the settings."""
    try:
        if not _early and (settings := read_settings(os.environ)):
            _early.append(_prefetching(settings))
    except Exception as error:
        logger.debug("the prefetch did not start", exc_info=error)


def connect(settings: Settings) -> Connection:
    early, _early[:] = (_early[0] if _early else None), [None]
    # A script often learns its rank only after its imports.
    if early and dataclasses.replace(early.settings, rank=settings.rank) == settings:
        return early
    return _prefetching(settings)


def _prefetching(settings: Settings) -> Connection:
    connection = Connection(settings)
    connection.prefetch.start()
    return connection


# A forked child lacks the prefetch's thread. If it ever compiles, its session connects anew.
os.register_at_fork(after_in_child=lambda: _early.insert(0, None))
