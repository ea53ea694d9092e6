"""Commands against a server that is silent or slow, and against a proxy that refuses them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from compile_cache.protocol.archive import MAGIC
from tests.cli.test_start import run_main_after
from tests.support.servers import cachectl

PATIENCE = "from compile_cache.cli import connection; connection.READ_SECONDS = 0.5"


@contextmanager
def stand_in(answer):
    """`answer` gets each request, whose connection then stays open and silent."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer(self)
            ended.wait()

        do_POST = do_GET

        def reply(self, status, body, missing=0):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + missing))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            ended.set()
            server.shutdown()


def assert_gives_up(answer, *args):
    with stand_in(answer) as url:
        done = run_main_after(PATIENCE, *args, "--url", url)
    assert (done.returncode, done.stderr) == (3, f"cachectl: {url} gave no answer for 0.5 s\n")


@pytest.mark.parametrize(
    "command", ["token revoke a", "profile reset a", "gc", "pin a", "purge --all --yes", "export -"]
)
def test_a_silent_server_is_given_up_on(command):
    assert_gives_up(lambda request: None, *command.split())


def test_an_export_that_falls_silent_midway_is_given_up_on(tmp_path):
    def answer(request):
        if request.path.startswith("/v1/export"):
            request.reply(200, MAGIC, missing=100)

    assert_gives_up(answer, "export", tmp_path / "file")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("gc", "There is nothing to collect.\n"),
        ("pin a", "Pinned 0 entries (0 bytes).\n"),
        ("purge --all --yes", "Purged 0 entries (0 variants, 0 bytes).\n"),
    ],
)
def test_long_work_is_awaited_while_the_server_lives(command, output):
    checks, checked_twice = [], threading.Event()

    def answer(request):
        if request.path == "/healthz":
            checks.append(request)
            if len(checks) == 2:
                checked_twice.set()
            request.reply(404, b"A proxy need not pass this route on.")
        elif checked_twice.wait(60):
            request.reply(200, b'{"dry_run": false}')

    with stand_in(answer) as url:
        done = run_main_after(PATIENCE, *command.split(), "--url", url)
    assert (done.returncode, done.stdout, done.stderr) == (0, output, "")


@pytest.mark.parametrize(
    ("status", "exit_code"), [(401, 5), (403, 5), (429, 3), (502, 3), (507, 3), (404, 1), (200, 1)]
)
def test_a_proxys_page_gets_the_exit_code_of_its_status(status, exit_code):
    with stand_in(lambda request: request.reply(status, b"<html>No.</html>")) as url:
        done = cachectl("stats", "--url", url)
    message = f"cachectl: {url} does not answer like a compile cache (HTTP {status})\n"
    assert (done.returncode, done.stderr) == (exit_code, message)


def test_doctor_does_not_blame_the_server_for_a_proxys_refusal(tmp_path):
    with stand_in(lambda request: request.reply(403, b"<html>No.</html>")) as url:
        variables = {"COMPILE_CACHE_URL": url, "COMPILE_CACHE_LOCAL_DIR": str(tmp_path / "local")}
        done = cachectl("doctor", "--skip-torch", "--json", **variables)
    assert [
        each["fix"] for each in json.loads(done.stdout)["checks"] if each["status"] == "failed"
    ] == ["Check the scheme (http or https), the port and the path in COMPILE_CACHE_URL."]
