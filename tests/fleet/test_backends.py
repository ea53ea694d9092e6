"""A session works on any back end, and keeps each one's copies and uploads apart."""

import pytest

from compile_cache.backends.base import Backend
from compile_cache.core.connection import Connection
from compile_cache.core.session import Session
from compile_cache.protocol.entries import Entry, Found
from tests.fleet.support import Job
from tests.support.machines import NO_SERVER


class InMemory(Backend):
    """Has none of the optional abilities."""

    def __init__(self):
        super().__init__()
        self.blobs, self.manifests = {}, []

    def lookup(self, request, progress, on_found, on_blob):
        held = self.manifests
        on_found(Found([Entry(ref, [m for m in held if m.ref == ref]) for ref in request.refs]))

    def download(self, blob, progress):
        return self.blobs.get(blob)

    def upload(self, blob, data):
        self.blobs[blob] = data

    def publish(self, offers):
        whole = [offer.manifest for offer in offers if offer.manifest.blob in self.blobs]
        self.manifests += whole
        return ["stored" if offer.manifest in whole else "needs_blob" for offer in offers]


def test_the_four_required_methods_make_a_cache(job, warnings):
    backend = InMemory()

    def start():
        def session(settings):
            connection = Connection(settings, lambda settings, count: backend)
            connection.prefetch.start()
            return Session(settings, connection)

        return Job(job.environment(URL=NO_SERVER), session)

    writer, reader = start(), start()
    lookup, found = writer.claim("graph")
    writer.store(lookup)
    assert (found, writer.end()) == (None, {"misses": 1, "stores": 1})
    assert (reader.get("graph"), reader.end()) == ("graph", {"hits": 1})
    assert warnings() == []


@pytest.fixture
def on_one_machine(job):
    return lambda **variables: Job(job.environment("host", **variables), Session)


def test_what_awaits_one_server_never_reaches_another(on_one_machine, proxy, admin):
    proxy.rules["publish"] = lambda request: (503, {}, b"")
    interrupted = on_one_machine(URL=proxy.url)
    interrupted.compile("private")
    assert interrupted.end() == {"misses": 1, "store_failures": 1}

    elsewhere = on_one_machine()
    assert (elsewhere.get("private"), elsewhere.end()) == (None, {"misses": 1})
    assert admin.stats()["entries"] == 0

    del proxy.rules["publish"]
    assert on_one_machine(URL=proxy.url.upper() + "/").end() == {"stores": 1}
