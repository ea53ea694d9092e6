"""Serves a folder or a bucket for as long as one `cachectl` command runs.

The server is private to the command: it listens on loopback, asks for a token that only the command
has, and keeps its index in a temporary folder. It changes the store only when it is asked to.
"""

import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from compile_cache_service import listener, server
from compile_cache_service.cache.catalog import LEASE_SECONDS, scan
from compile_cache_service.cache.maintenance import arrivals
from compile_cache_service.cache.maintenance.rebuild import rebuild
from compile_cache_service.errors import Invalid
from compile_cache_service.reports.background import read_inbox
from compile_cache_service.settings import Embedded, Retention, Settings
from compile_cache_service.storage import presence

_MAX_EVENTS = 1_000_000
_LEAVE_EVICTION = (
    "a server has used {} in the last 20 minutes, and only it knows which entries are in use; "
    "give the limits to `cachectl serve`"
)


@contextmanager
def visiting(
    location: str, visitor: str, retention: Retention, port_number: int, say: Callable[[str], None]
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
            served_until = presence.served_until(backend.store)
            has_limits = bool(retention.max_bytes or retention.ttl_seconds)
            if served_until > time.time():
                if has_limits:
                    raise Invalid(_LEAVE_EVICTION.format(location))
                say(f"A server is using {location}, and has its statistics; ask the server.")
            rebuild(backend, lambda: False)
            arrivals.admit(backend)
            for records in scan(backend) if served_until and has_limits else ():
                backend.index.note_uses([it.id for it in records], served_until, {})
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
