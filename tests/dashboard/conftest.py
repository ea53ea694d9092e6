import os
import shutil
import uuid
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.protocol_client import Client
from tests.support.servers import Server

PATIENCE_MS = 90_000
# The browser talks to the test's server and to nothing else.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]

expect.set_options(timeout=PATIENCE_MS)


# Not for the session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report("chromium is not on PATH, so the dashboard's tests cannot run")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET, timeout=PATIENCE_MS)


@pytest.fixture
def page(browser):
    """Fails its test on a script's error, a breach of the page's policy, or a request elsewhere."""
    faults = []

    def on_console(message):
        # A refused request is logged too, and is for the test to judge.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url.removeprefix("blob:")).hostname != "127.0.0.1":
            faults.append(request.url)

    screen = {"width": 1280, "height": 800}
    with browser.new_context(viewport=screen, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", on_console)
        context.on("request", on_request)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        yield context.new_page()
    assert faults == []


@pytest.fixture(scope="package")
def open_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("dashboard-server")) as server:
        yield server


@pytest.fixture
def client(open_server):
    """In a namespace of its own."""
    return Client(open_server.url, f"n{uuid.uuid4().hex[:8]}")
