"""Serves a folder or a bucket for as long as one `cachectl` command runs.

The server is private to the command: it listens on loopback, asks for a token that only the command
has, and keeps its index in a temporary folder. It changes the store only when it is asked to.
"""

import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compile_cache_service import listener, server
from compile_cache_service.cache.catalog import LEASE_SECONDS
from compile_cache_service.cache.maintenance import arrivals
from compile_cache_service.cache.maintenance.rebuild import rebuild
from compile_cache_service.reports.background import read_inbox
from compile_cache_service.settings import Embedded, Retention, Settings

_MAX_EVENTS = 1_000_000


@contextmanager
def visiting(
    location: str, visitor: str, retention: Retention, port_number: int = 0
) -> Iterator[tuple[str, str]]:
    """Yields the URL and the token, once all that the store holds has been read."""
    with tempfile.TemporaryDirectory(prefix="cachectl-index-") as folder:
        settings = Settings(
            host="127.0.0.1",
            port=port_number,
            storage=Embedded(data_dir=Path(folder), store=location, is_visit=True),
            max_events=_MAX_EVENTS,
            event_ttl_seconds=max(arrivals.KEPT_SECONDS, retention.ttl_seconds or 0.0),
            retention=retention,
            admin_token=secrets.token_hex(32),
            admin_name=visitor,
            rate_limit=0,
        )
        with listener.bind(settings) as port, server.open_storage(settings) as (backend, access):
            rebuild(backend, lambda: False)
            arrivals.admit(backend)
            read_inbox(backend, settings.event_ttl_seconds, access.chain)
            listener.listen(settings, port)
            leaving = threading.Event()
            arguments = (settings, port, backend, access, leaving)
            thread = threading.Thread(target=server.answer_requests, args=arguments, daemon=True)
            thread.start()
            try:
                yield listener.url(settings, port), settings.admin_token
            finally:
                leaving.set()
                thread.join(LEASE_SECONDS)
