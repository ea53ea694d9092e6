"""Stands before the tests' SeaweedFS, counts requests, and misbehaves when told to."""

import http.client
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.servers import S3

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, s3):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(s3.endpoint_url).netloc
        self.s3 = S3(f"http://127.0.0.1:{self.server_address[1]}", s3.bucket)
        # "down" hangs up, "throttling" answers 503, and "forgetful" acts and then hangs up.
        self.fault = None
        # While `flowing` is clear, requests with this in their path wait.
        self.stalls = "/blobs/"
        self.flowing = threading.Event()
        self.flowing.set()
        # The next request with this in its path is refused, in a way that boto3 does not retry.
        self.fails_once = None
        # This may answer a request itself, with a status.
        self.refuses = lambda handler: None
        self.requests = []
        self.latency_seconds = 0.0

    def count(self, method, part_of_path):
        return sum(
            n
            for (verb, path), n in Counter(self.requests[:]).items()
            if verb == method and part_of_path in path
        )

    def handle_error(self, request, client_address):
        """A server that stops waiting for an answer is no error here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        if proxy.stalls in self.path:
            proxy.flowing.wait()
        time.sleep(proxy.latency_seconds)
        fault, status = proxy.fault, proxy.refuses(self)
        if proxy.fails_once and proxy.fails_once in self.path:
            proxy.fails_once, status = None, 403
        if status:
            return self.answer(status, [("Content-Length", "0")], b"")
        if fault == "throttling":
            return self.answer(503, [("Content-Length", str(len(SLOW_DOWN)))], SLOW_DOWN)
        if fault != "down":
            # The Host header goes on as it came, because it is signed.
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            with closing(http.client.HTTPConnection(proxy.upstream, timeout=60)) as upstream:
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                content = response.read()
            if fault is None:
                kept = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
                if response.getheader("Content-Length") is None:
                    kept.append(("Content-Length", str(len(content))))
                return self.answer(response.status, kept, content)
        self.close_connection = True
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def s3_proxy(s3):
    with Proxy(s3) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.flowing.set()
            proxy.shutdown()
