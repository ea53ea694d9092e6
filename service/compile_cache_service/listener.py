"""Opens the server's port, and checks its TLS certificate."""

import ipaddress
import resource
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache_service.errors import Invalid
from compile_cache_service.settings import Settings

BACKLOG = 4096
OPEN_FILES = 1 << 20


def bind(settings: Settings) -> socket.socket:
    """Takes the address. Nobody can connect until `listen` is called."""
    with _explaining(settings):
        choices = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        # IPv4 first, so that "localhost" is the address that clients use by default.
        family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        port = socket.socket(family)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Connections inherit this. Without it, a streamed answer can stall on a delayed ACK.
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port.bind(address)
        return port


def listen(settings: Settings, port: socket.socket) -> None:
    with _explaining(settings):
        port.listen(BACKLOG)


def is_loopback(port: socket.socket) -> bool:
    return ipaddress.ip_address(port.getsockname()[0]).is_loopback


def url(settings: Settings, port: socket.socket) -> str:
    host, number = port.getsockname()[:2]
    scheme = "https" if settings.tls_cert else "http"
    return f"{scheme}://[{host}]:{number}" if ":" in host else f"{scheme}://{host}:{number}"


def allow_many_connections() -> None:
    """Raises the limit on open files, which is usually 1,024. Every rank keeps a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS says that it has no hard limit, and refuses more than 10,240.
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def check_certificate(settings: Settings) -> None:
    def refuse_to_ask() -> str:
        raise Invalid("the TLS key is encrypted; give one that needs no password")

    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, refuse_to_ask)
        except OSError as error:
            raise Invalid(
                f"--tls-cert and --tls-key must name a PEM certificate and its key: {error}"
            ) from None


@contextmanager
def _explaining(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise Invalid(f"cannot listen on {settings.host} port {settings.port}: {error}") from None
