"""Remembers each purge from its confirmation to its end, so that a server can finish it.

While a purge is listed in the index, lookups leave out all that it covers.
"""

import io
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack

from compile_cache.store_format import layout
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.record_io import write_record
from compile_cache_service.storage.records import Purging

# A purge whose steps have stopped coming for this long is taken over by a server.
_QUIET_SECONDS = 5.0


def begin(backend: Backend, purge: Purging, announce: Callable[[], None]) -> None:
    """The audit log shows a purge as finished when its record is gone, so that comes first."""
    backend.store.put(purge.name, io.BytesIO(msgpack.encode(purge)))
    try:
        announce()
    except Unavailable:
        with suppress(Unavailable):
            backend.store.delete([purge.name])
        raise
    keep_driving(backend, purge)
    backend.index.begin_purge(purge)
    add_rule(backend, purge)


def add_rule(backend: Backend, purge: Purging) -> None:
    """The rule comes before the scan, so that a publish which the scan misses will see it."""
    if purge.rule not in backend.index.purges(purge.rule.at):
        write_record(backend, layout.PURGES, purge.rule.at, purge.rule)
        backend.index.add_purge(purge.rule)


def keep_driving(backend: Backend, purge: Purging) -> None:
    if not take_over(backend, purge):
        with suppress(Unavailable):  # it lapsed just now, and two drivers do no harm
            backend.index.renew(_turn(purge))


def take_over(backend: Backend, purge: Purging) -> bool:
    return backend.index.acquire(_turn(purge))


def end(backend: Backend, purge: Purging) -> None:
    backend.store.delete([purge.name])
    backend.index.end_purge(purge)


def _turn(purge: Purging) -> Lease:
    return Lease([purge.name], "driver", _QUIET_SECONDS)
