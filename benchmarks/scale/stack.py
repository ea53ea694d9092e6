"""The servers under test and their baselines, all on loopback."""

import getpass
import grp
import os
import re
import secrets
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.proxy import LOOPBACK
from benchmarks.servers import serving
from tests.faults.s3_proxy import Proxy, s3_proxy
from tests.service.protocol_client import Client
from tests.support.servers import S3, Server, redis_server

ADMIN_TOKEN = secrets.token_hex(32)
NAMESPACE = "default"
# The limiter runs, but a machine fast enough to reach its default would measure only that.
RATE_LIMIT = 1_000_000

_NGINX = """
user {user}; daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off; sendfile on; tcp_nopush on;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen {host}:@PORT@; root {root}; }}
}}
"""


@dataclass(frozen=True)
class Cache:
    """One worker that asks for tokens, and a job's token for it."""

    server: Server
    token: str
    redis_url: str = ""
    # As `RedisClient` takes it.
    name: str = ""

    def client(self) -> Client:
        return Client(self.server.url, NAMESPACE, self.token)

    def cpu_seconds(self) -> float:
        fields = (
            Path(f"/proc/{self.server.process.pid}/stat").read_text().rpartition(")")[2].split()
        )
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


class Stack:
    def __init__(self, folder: Path, s3: S3) -> None:
        self.folder = folder
        self.s3 = s3

    @contextmanager
    def embedded(self, *extra_args: str) -> Iterator[Cache]:
        with self._server(*extra_args) as (server, token):
            yield Cache(server, token)

    @contextmanager
    def behind_a_proxy(self, *extra_args: str) -> Iterator[tuple[Cache, Proxy]]:
        with s3_proxy(self.s3) as proxy, self.redis_and_s3(*extra_args, s3=proxy.s3) as cache:
            yield cache, proxy

    @contextmanager
    def redis_and_s3(self, *extra_args: str, s3: S3 | None = None) -> Iterator[Cache]:
        prefix = uuid.uuid4().hex
        with (
            redis_server(self.folder / prefix) as url,
            self._server(*(s3 or self.s3).serve_args(url, prefix), *extra_args) as (server, token),
        ):
            yield Cache(server, token, url, f"{self.s3.bucket}/{prefix}/")

    @contextmanager
    def both(self) -> Iterator[dict[str, Cache]]:
        with self.redis_and_s3() as shared, self.embedded() as embedded:
            yield {"Redis and S3": shared, "data folder": embedded}

    @contextmanager
    def nginx(self, root: Path) -> Iterator[int]:
        # Started by root, nginx would look for a group "nobody".
        user = f"{getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name}"
        template = self.folder / "nginx.conf"
        template.write_text(_NGINX.format(user=user, root=root, host=LOOPBACK))
        # nginx takes its port in its file, and `serving` gives it as `--port PORT`.
        script = (
            'sed "s/@PORT@/$2/" "$0" >nginx.conf && exec nginx -p "$PWD" -e stderr -c nginx.conf'
        )
        with serving(["sh", "-c", script, str(template)]) as port:
            yield port

    @contextmanager
    def _server(self, *args: str) -> Iterator[tuple[Server, str]]:
        folder = self.folder / uuid.uuid4().hex
        folder.mkdir()
        variables = {"COMPILE_CACHE_ADMIN_TOKEN": ADMIN_TOKEN, "TMPDIR": str(folder)}
        with Server(folder, *args, "--rate-limit", RATE_LIMIT, **variables) as server:
            yield server, Client(server.url, token=ADMIN_TOKEN).issue("job", {NAMESPACE: "write"})


@contextmanager
def empty_fastapi() -> Iterator[int]:
    """With the same uvicorn, event loop and parser as the service."""
    command = [sys.executable, "-m", "uvicorn", "--app-dir", str(Path(__file__).parent)]
    command += ["empty_app:app", "--no-access-log", "--no-server-header", "--host", LOOPBACK]
    with serving(command) as port:
        yield port
