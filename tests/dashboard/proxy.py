"""A reverse proxy that serves a server under a path prefix, and nothing outside it."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


@contextmanager
def prefix_proxy(upstream, prefix):
    """Yields the address that stands for `upstream`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                self.send_error(404)
                return
            answer = urllib3.request(
                self.command,
                upstream + self.path.removeprefix(prefix),
                body=self.rfile.read(int(self.headers.get("Content-Length", 0))) or None,
                headers=dict(self.headers),
                decode_content=False,
                retries=False,
                timeout=60,
            )
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.data)

        do_POST = do_GET

    class Proxy(ThreadingHTTPServer):
        request_queue_size = 64

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()
