import http.client

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from compile_cache.protocol.entries import CONTENT_TYPE, Lookup, Offer, Publish
from compile_cache.protocol.limits import (
    MAX_BATCH,
    MAX_BLOB_BYTES,
    MAX_DETAILS_BYTES,
    MAX_MANIFEST_BYTES,
    MAX_MESSAGE_BYTES,
    MIB,
)
from compile_cache.protocol.names import digest_of
from tests.service.protocol_client import Client, manifest, problem, ref
from tests.service.stores import stored_names

VALID = msgpack.encode(Publish([Offer(manifest("a", b"x", parts={"é": "b"}, needs=[ref("b")]))]))


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xc1",
        msgpack.encode({"refs": [{"kind": "fx", "key": "../../etc"}]}),
        msgpack.encode(Lookup([ref("a")] * (MAX_BATCH + 1))),
        b"\x82\xa4refs\x90\xa1x" + b"\x91" * 100_000 + b"\x00",
        b"\x81\xa4refs\xdd\x7f\xff\xff\xff",
    ],
    ids=["empty", "garbage", "bad key", "too many", "deep", "false length"],
)
def test_a_malformed_message_is_refused(client, body):
    status, message = problem(client.post("lookup", body, None))
    assert (status, message.startswith("the body is not a valid Lookup")) == (400, True)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(place=st.integers(0, len(VALID) - 1), byte=st.binary(min_size=1, max_size=1))
def test_no_damaged_message_is_a_server_error(client, place, byte):
    damaged = VALID[:place] + byte + VALID[place + 1 :]
    assert client.post("publish", damaged, None).status in (200, 400)


def test_a_blob_with_another_digest_stores_nothing(client, store):
    response = client.request("PUT", f"{client.prefix}/blobs/{digest_of(b'a')}", bytes(2 * MIB))
    status, message = problem(response)
    assert (status, digest_of(bytes(2 * MIB)) in message) == (400, True)
    assert stored_names(store, client) == []


@pytest.mark.parametrize(
    ("method", "route", "limit"),
    [("PUT", f"blobs/{digest_of(b'')}", MAX_BLOB_BYTES), ("POST", "events", MAX_MESSAGE_BYTES)],
)
def test_a_declared_excess_is_refused_before_it_is_sent(server, client, method, route, limit):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    headers = {"Content-Length": str(limit + 1), "Content-Type": CONTENT_TYPE}
    connection.request(method, f"{client.prefix}/{route}", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()


def test_an_undeclared_excess_is_refused(client):
    chunks = (bytes(MIB) for _ in range(17))
    headers = {"Content-Type": CONTENT_TYPE}
    response = client.request("POST", f"{client.prefix}/events", chunks, headers=headers)
    assert problem(response) == (413, f"a message may have at most {MAX_MESSAGE_BYTES} bytes")


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        (MAX_MANIFEST_BYTES, lambda text: {"parts": {"bulk": text}}),
        (MAX_DETAILS_BYTES, lambda text: {"details": {"bulk": [text]}}),
        (MAX_DETAILS_BYTES, lambda text: {"dependencies": {"bulk": {"bulk": text}}}),
    ],
)
def test_a_manifest_over_its_limit_is_refused_by_name(client, limit, fields):
    client.put_blob(b"x")
    offers = [Offer(manifest(str(n), b"x", **fields("x" * n))) for n in (limit - 4096, limit)]
    status, message = problem(client.post("publish", Publish(offers), None))
    assert status == 413
    assert message.endswith(f"{offers[1].manifest.key} may have at most {limit} bytes")
    assert (client.stats()["entries"], client.publish(offers[:1])) == (0, ["stored"])


def test_an_upload_cut_short_stores_nothing(server, client, store):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    path = f"{client.prefix}/blobs/{digest_of(b'half')}"
    connection.request("PUT", path, b"half", {"Content-Length": "8"})
    connection.close()
    assert (client.get_blob(b"half"), stored_names(store, client)) == (None, [])


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("default/blobs/sha256-12", 400),
        (f"default/blobs/{digest_of(b'')}%0A", 400),
        (f"%2e%2e%20/blobs/{digest_of(b'')}", 400),
        ("default/nothing", 404),
        ("default/lookup", 405),
    ],
)
def test_every_refusal_is_a_problem(client, path, status):
    response = client.request("GET", f"/v1/namespaces/{path}")
    assert (problem(response)[0], response.headers["Content-Type"]) == (status, CONTENT_TYPE)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "page.example"}, 403),
        ({"Host": "page.example", "Origin": "http://page.example"}, 403),
        ({"Origin": "http://localhost:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://page.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "LOCALHOST:8471", "Origin": "http://localhost:8471"}, 200),
        ({"Host": "[::1]:8471", "Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_a_web_page_cannot_purge(client, headers, status):
    client.store("a")
    body = f'{{"namespace": "{client.namespace}"}}'
    headers = {"Content-Type": "application/json", **headers}
    assert client.request("POST", "/v1/purge", body, headers=headers).status == status
    assert client.stats()["entries"] == (0 if status == 200 else 1)


def test_a_web_page_cannot_upload(client):
    path = f"{client.prefix}/blobs/{digest_of(b'a')}"
    for method in ("OPTIONS", "PUT"):
        response = client.request(method, path, b"a", headers={"Origin": "https://page.example"})
        assert response.status == 403
    assert Client(client.url, client.namespace).get_blob(b"a") is None
