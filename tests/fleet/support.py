"""The real client with no torch, and a proxy that records or answers its requests."""

import http.server
import math
import threading
from collections import Counter
from contextlib import contextmanager

import urllib3

from compile_cache.core.leases import LeaseOptions
from compile_cache.core.lookup import Lookup
from compile_cache.core.session import Session
from compile_cache.settings import read_settings
from tests.support.machines import as_the_same_server

PATIENT = LeaseOptions(math.inf)


class Job:
    """An entry's content is its name, unless it is given another."""

    def __init__(self, environment, session=None):
        settings = read_settings(environment)
        if session is None:
            as_the_same_server(settings.local_dir, settings.url)
        self.session = (session or Session)(settings)

    def lookup(self, name, kind="fx"):
        lookup = Lookup(self.session, kind, name)
        lookup.set_key(lambda: {"the name": name})
        return lookup

    def load(self, lookup):
        for candidate in lookup.candidates():
            lookup.hit(candidate)
            return candidate.files["content"].decode()
        lookup.no_hit()
        return None

    def get(self, name, kind="fx"):
        return self.load(self.lookup(name, kind))

    def claim(self, name, terms=PATIENT):
        """Returns once this job has hit or is to compile."""
        lookup = self.lookup(name)
        lookup.compile_once(terms)
        return lookup, self.load(lookup)

    def store(self, lookup, content=None, **options):
        with lookup.storing():
            lookup.store({"content": (content or lookup.function).encode()}, 1.0, **options)

    def compile(self, name, content=None, kind="fx", **options):
        lookup = self.lookup(name, kind)
        if self.load(lookup) is None:
            self.store(lookup, content, **options)
        return lookup.ref

    def end(self):
        """The counters that are not zero."""
        self.session.close()
        names = "hits local_hits misses bypasses errors timeouts stores store_failures".split()
        return {name: count for name in names if (count := getattr(self.session.stats(), name))}

    @property
    def reasons(self):
        return [event.reason for event in self.session.stats().events if event.reason]


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, upstream, tls):
        super().__init__(("127.0.0.1", 0), _Relay)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.upstream = upstream
        # Requests that have been answered, by route: "lookup", "leases/claim", "blobs".
        self.seen = Counter()
        self.authorizations = set()
        # By route: given the request, each returns (status, headers, body), or None to pass it on.
        self.rules = {}
        self.lock = threading.Lock()

    def handle_error(self, request, client_address):
        """A client that has given up is no error."""


class _Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = self.path.split("/", 4)[-1].partition("/sha256-")[0]
        route = "entries" if self.path.startswith("/v1/entries/") else route
        rule = self.server.rules.get(route)
        status, headers, body = (rule and rule(self)) or self.forward()
        with self.server.lock:
            self.server.seen[route] += 1
            self.server.authorizations.add(self.headers["Authorization"])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def forward(self):
        kept = ("Content-Type", "Authorization")
        answer = urllib3.request(
            self.command,
            self.server.upstream + self.path,
            body=self.body,
            headers={name: self.headers[name] for name in kept if name in self.headers},
            retries=False,
            timeout=120,
        )
        return answer.status, {"Content-Type": answer.headers.get("Content-Type", "")}, answer.data

    do_GET = do_PUT = do_POST = relay

    def log_message(self, *args):
        pass


@contextmanager
def proxy_to(upstream, tls=None):
    with Proxy(upstream, tls) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
