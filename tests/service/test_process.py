"""Workers, logs and shutdown."""

import http.client
import json
import os
import re
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest

from compile_cache.protocol.names import digest_of
from tests.service.protocol_client import ADMIN_TOKEN, Client
from tests.support.servers import Server
from tests.support.waiting import wait_until


def worker_ids(server):
    return [int(pid) for pid in re.findall(r"worker (\d+) started", server.output())]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


@pytest.fixture
def two_workers(s3, redis_url):
    return [*s3.serve_args(redis_url), "--workers", 2]


@pytest.mark.parametrize("workers", [1, 2])
def test_shutdown_finishes_the_upload_in_flight(request, tmp_path, workers):
    args = request.getfixturevalue("two_workers") if workers == 2 else []
    with (
        Server(tmp_path, *args) as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as upload,
    ):
        headers = {"Content-Length": "4", "Expect": "100-continue"}
        upload.request("PUT", f"/v1/namespaces/default/blobs/{digest_of(b'blob')}", None, headers)
        assert upload.sock.recv(4096).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        wait_until(lambda: "draining" in server.output())
        if workers == 1:
            wait_until(lambda: not is_listening(server))
        upload.send(b"blob")
        assert upload.getresponse().status == 204
        assert server.process.wait(60) == 0
        assert not any(map(is_running, worker_ids(server)))
    assert "Traceback" not in server.output()


def test_readiness_fails_first_while_requests_are_still_served(tmp_path):
    with Server(tmp_path, "--drain-delay", "10 min") as server:
        server.process.terminate()
        wait_until(lambda: "draining" in server.output())
        client = Client(server.url)
        assert [client.request("GET", path).status for path in ("/readyz", "/healthz")] == [
            503,
            200,
        ]
        assert client.entry("a").variants == [] and client.store("a")
        # Ctrl-C cuts the delay short.
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


def test_workers_share_tokens_are_replaced_and_end_with_their_supervisor(tmp_path, two_workers):
    variables = {"COMPILE_CACHE_ADMIN_TOKEN": ADMIN_TOKEN, "COMPILE_CACHE_LOG_FORMAT": "JSON"}
    with Server(tmp_path, *two_workers, **variables) as server:
        client = Client(server.url, token=ADMIN_TOKEN).holder_of("write")
        stored = client.store("a")
        wait_until(lambda: len(worker_ids(server)) == 2)
        for pid in worker_ids(server):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(worker_ids(server)) == 4)
        assert Client(server.url, token=client.token).entry("a").variants == [stored]
        server.process.kill()
        wait_until(lambda: not any(map(is_running, worker_ids(server))))
    lines = [json.loads(line) for line in server.output().splitlines()]
    assert all({"time", "level", "logger", "process", "message"} <= set(line) for line in lines)
    assert [line["audit"]["action"] for line in lines if "audit" in line] == ["token create"]
    assert sum("ended with code -9" in line["message"] for line in lines) == 2
    assert client.token not in server.output()
