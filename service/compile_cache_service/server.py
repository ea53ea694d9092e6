"""Runs the service until it is told to stop."""

import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import uvicorn

from compile_cache_service.api.app import create_app
from compile_cache_service.api.context import Context
from compile_cache_service.cache.upkeep import Upkeep
from compile_cache_service.errors import Invalid
from compile_cache_service.settings import Settings
from compile_cache_service.storage.backend import open_backend

PUBLISH_THREADS = 16
DRAIN_SECONDS = 20
# Longer than a compile between two lookups, and than load balancers keep a connection idle.
KEEP_ALIVE_SECONDS = 620
BACKLOG = 4096


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Calls `announce` with the server's URL once it accepts connections."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    # After draining, uvicorn raises the signal again. Exiting lets storage close in order.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    with (
        _listen(settings) as listener,
        open_backend(settings.storage, settings.max_events) as backend,
        closing(Upkeep(backend)) as upkeep,
        ThreadPoolExecutor(PUBLISH_THREADS, "publish") as publishers,
    ):
        host, port = listener.getsockname()[:2]
        context = Context(settings, backend, upkeep, publishers)
        config = uvicorn.Config(
            create_app(context, settings.allowed_hosts, _is_loopback(host)),
            log_config=None,
            access_log=False,
            ws="none",
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        uvicorn.Server(config).run([listener])


def _listen(settings: Settings) -> socket.socket:
    try:
        choices = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        # IPv4 first, so that "localhost" is the address that clients use by default.
        family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        if not (_is_loopback(str(address[0])) or settings.allow_unauthenticated):
            raise Invalid(
                f"{settings.host} is not a loopback address, and whoever can reach this server can "
                "run code in every job that uses it; on a trusted network, add "
                "--allow-unauthenticated"
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
        # Connections inherit this. Without it, a streamed answer can stall on a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        raise Invalid(f"cannot listen on {settings.host} port {settings.port}: {error}") from None


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
