"""A plain client of the protocol, so that the service is tested apart from the real client."""

import hashlib
import io
import json
import time
import uuid
from urllib.parse import urlencode

import urllib3
from msgspec import msgpack

from compile_cache.protocol.entries import (
    CONTENT_TYPE,
    Blob,
    Found,
    Lookup,
    Manifest,
    Offer,
    Problem,
    Publish,
    Published,
    Quarantine,
    Ref,
    Source,
)
from compile_cache.protocol.events import Event, Report
from compile_cache.protocol.frames import FRAME_LENGTH
from compile_cache.protocol.names import digest_of

ADMIN_TOKEN = "the-secret-given-at-start"


def key(name):
    return name if len(name) == 64 else hashlib.sha256(name.encode()).hexdigest()


def ref(name, kind="fx"):
    return Ref(kind, key(name))


def manifest(name, content, kind="fx", variant=0, job="train", torch="2.13.0+cpu", **fields):
    return Manifest(
        kind=kind,
        key=key(name),
        variant=f"{variant:032x}",
        blob=Blob(digest_of(content), len(content)),
        writer=Source(job=job, torch_version=torch),
        **{"function": "forward", **fields},
    )


def event(outcome, name=None, kind="fx", **fields):
    defaults = {"time": time.time(), "function": "forward"}
    return Event(outcome=outcome, kind=kind, key=name and key(name), **{**defaults, **fields})


def problem(response):
    if response.headers["Content-Type"] == CONTENT_TYPE:
        return response.status, msgpack.decode(response.data, type=Problem).error
    return response.status, json.loads(response.data)["error"]


class Client:
    def __init__(self, url, namespace="default", token="", ca_file=None):
        self.url = url
        self.namespace = namespace
        self.token = token
        self.prefix = f"/v1/namespaces/{namespace}"
        self._pool = urllib3.PoolManager(maxsize=8, retries=False, timeout=120, ca_certs=ca_file)
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method, path, body=None, headers=(), **options):
        headers = {**self._authorization, **dict(headers)}
        return self._pool.request(method, self.url + path, body=body, headers=headers, **options)

    def post(self, route, message, status=200):
        body = message if isinstance(message, bytes) else msgpack.encode(message)
        headers = {"Content-Type": CONTENT_TYPE}
        response = self.request("POST", f"{self.prefix}/{route}", body, headers=headers)
        assert status in (None, response.status), response.data
        return response

    def put_blob(self, content):
        response = self.request("PUT", f"{self.prefix}/blobs/{digest_of(content)}", content)
        assert response.status == 204, response.data

    def get_blob(self, content):
        """What is stored under the digest of `content`, or None."""
        response = self.request("GET", f"{self.prefix}/blobs/{digest_of(content)}")
        assert response.status in (200, 404), response.data
        return response.data if response.status == 200 else None

    def publish(self, offers):
        return msgpack.decode(self.post("publish", Publish(offers)).data, type=Published).verdicts

    def offer(self, offered, **options):
        return self.publish([Offer(offered, **options)])[0]

    def store(self, name, content=None, **fields):
        content = name.encode() if content is None else content
        stored = manifest(name, content, **fields)
        self.put_blob(content)
        assert self.offer(stored) == "stored"
        return stored

    def lookup(self, *refs, have=()):
        """The entries by ref, and the attached blobs in their order."""
        body = io.BytesIO(self.post("lookup", Lookup(list(refs), list(have))).data)

        def frames():
            while header := body.read(FRAME_LENGTH.size):
                yield body.read(*FRAME_LENGTH.unpack(header))

        found = msgpack.decode(next(frames()), type=Found)
        entries = {entry.ref: entry for entry in found.entries}
        assert len(entries) == len(found.entries)
        return entries, [body.read(msgpack.decode(each, type=Blob).size) for each in frames()]

    def entry(self, name, kind="fx"):
        return self.lookup(ref(name, kind))[0][ref(name, kind)]

    def quarantine(self, name, reason):
        self.post("quarantine", Quarantine(ref(name), reason), 204)

    def report(self, *events, job="train", rank=0):
        self.post("events", Report(Source(job=job, rank=rank), list(events)), 204)

    def query(self, route, **query):
        response = self.request("GET", f"/v1/{route}?{urlencode(query)}")
        assert response.status == 200, response.data
        return json.loads(response.data)

    def admin(self, route, status=200, **fields):
        response = self.request("POST", f"/v1/{route}", json=fields)
        assert response.status == status, response.data
        return json.loads(response.data)

    def issue(self, name, grants, **fields):
        return self.admin("tokens", name=name, grants=grants, **fields)["token"]

    def holder_of(self, right, namespace=None):
        """A client in the namespace, with a new token that has only this right there."""
        namespace = namespace or self.namespace
        return Client(self.url, namespace, self.issue(uuid.uuid4().hex, {namespace: right}))

    def whoami(self):
        return self.request("GET", "/v1/whoami")

    def stats(self):
        return self.query("stats", namespace=self.namespace)

    def explain(self, **query):
        return self.query("explain", namespace=self.namespace, **query)

    def purge(self, **filters):
        """Within this namespace, unless it is a purge of everything."""
        scope = {} if filters.get("all") else {"namespace": self.namespace}
        response = self.request("POST", "/v1/purge", json={**scope, **filters})
        assert response.status == 200, response.data
        return json.loads(response.data)
