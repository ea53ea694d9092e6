"""A loopback TCP proxy that measures traffic in the same way whatever the protocol."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

LOOPBACK = "127.0.0.1"


@dataclass
class Traffic:
    bytes_down: int = 0
    bytes_up: int = 0
    round_trips: int = 0  # times that the server answered after the job had spoken


class CountingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, server_port: int, round_trip_seconds: float) -> None:
        super().__init__((LOOPBACK, 0), _Connection)
        self.port = self.server_address[1]
        self.upstream_port = server_port
        self.round_trip_seconds = round_trip_seconds
        self.traffic = Traffic()
        self.traffic_lock = threading.Lock()


class _Connection(socketserver.BaseRequestHandler):
    server: CountingProxy
    awaiting_answer = False

    def handle(self) -> None:
        time.sleep(self.server.round_trip_seconds)  # the handshake
        with socket.create_connection((LOOPBACK, self.server.upstream_port)) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(
                target=self._relay, args=(upstream, self.request), daemon=True
            )
            answers.start()
            self._relay(self.request, upstream)
            answers.join()

    def _relay(self, source: socket.socket, destination: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 18):
                if self.awaiting_answer and source is not self.request:
                    time.sleep(self.server.round_trip_seconds)
                self._count(len(chunk), from_job=source is self.request)
                destination.sendall(chunk)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)

    def _count(self, size: int, from_job: bool) -> None:
        traffic = self.server.traffic
        with self.server.traffic_lock:
            if from_job:
                traffic.bytes_up += size
            else:
                traffic.bytes_down += size
                traffic.round_trips += self.awaiting_answer
            self.awaiting_answer = from_job


@contextmanager
def counting_proxy(server_port: int, round_trip_seconds: float = 0.0) -> Iterator[CountingProxy]:
    with CountingProxy(server_port, round_trip_seconds) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
