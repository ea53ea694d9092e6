"""What each right allows, on every route that the app has."""

import re
import uuid
from unittest.mock import MagicMock
from urllib.parse import urlencode

import pytest
from msgspec import msgpack

from compile_cache.protocol.entries import CONTENT_TYPE, Lookup, Offer, Publish, Quarantine
from compile_cache.protocol.names import digest_of
from compile_cache_service.api.app import routed_app
from tests.service.protocol_client import Client, event, key, manifest, problem, ref

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate Operation ID")

PUBLIC = ("/", "/healthz", "/readyz", "/favicon.ico")


def routes(namespace):
    """Taken from the app, so that a route added later is tested too."""
    values = {"namespace": namespace, "digest": digest_of(b"private bytes"), "key": key("a")}
    paths = routed_app(MagicMock(), MagicMock()).openapi()["paths"]
    paths["/v1/namespaces/{namespace}/lookup"] = ["post"]
    found = [
        (method.upper(), re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "train"), path))
        for path, methods in paths.items()
        for method in methods
        if path not in PUBLIC and not path.startswith("/assets/")
    ]
    assert {
        ("POST", "/v1/purge"),
        ("PUT", f"/v1/namespaces/{namespace}/blobs/{values['digest']}"),
    } < set(found)
    return found


@pytest.mark.parametrize("token", ["", "wrong", "cct_" + "0" * 64])
def test_every_route_needs_a_token(admin, token):
    stranger = Client(admin.url, token=token)
    for method, path in [*routes(admin.namespace), ("GET", "/v1/nothing"), ("GET", "/metrics")]:
        response = stranger.request(method, path)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
        assert not token or token not in problem(response)[1]
    assert [stranger.request("GET", path).status for path in PUBLIC[:3]] == [200] * 3


def test_the_admin_of_one_namespace_learns_nothing_of_another(admin):
    admin.store("a", b"private bytes", function="private_function", parts={"private": "part"})
    admin.report(event("miss", "a", function="private_function"), event("bypass", reason="private"))
    admin.purge(job="private job")
    stranger = admin.holder_of("admin", uuid.uuid4().hex)
    queries = [{}, {"key": key("a")}, {"job": "train"}, {"kind": "fx"}, {"by": "namespace"}]
    for method, path in routes(admin.namespace):
        if path.startswith("/v1/namespaces/"):
            response = stranger.request(method, path, b"\x80", {"Content-Type": CONTENT_TYPE})
            assert response.status == 403, path
        elif method == "GET":
            for query in queries:
                seen = stranger.request(method, f"{path}?{urlencode(query)}").data
                assert b"private" not in seen and admin.namespace.encode() not in seen, path
                named = urlencode({**query, "namespace": admin.namespace})
                assert b"private" not in stranger.request(method, f"{path}?{named}").data, path
    for scope in [{"namespace": admin.namespace}, {"all": True}, {"key": key("a")}]:
        stranger.admin("purge", 403, **scope)
        stranger.admin("purge", 403, **scope, dry_run=True)
    assert len(admin.entry("a").variants) == 1


@pytest.mark.parametrize(
    ("right", "statuses"),
    [
        ("read", [200, 200, 403, 403, 403, 403, 403]),
        ("write", [200, 200, 204, 200, 204, 403, 403]),
        ("admin", [200, 200, 204, 200, 204, 200, 200]),
    ],
)
def test_each_right_includes_the_lesser(admin, right, statuses):
    admin.store("a")
    client = admin.holder_of(right)
    client.report(event("hit", "a"))
    answers = [
        client.post("lookup", Lookup([ref("a")]), None),
        client.request("GET", f"{client.prefix}/blobs/{digest_of(b'a')}"),
        client.request("PUT", f"{client.prefix}/blobs/{digest_of(b'b')}", b"b"),
        client.post("publish", Publish([Offer(manifest("b", b"b"))]), None),
        client.post("quarantine", msgpack.encode(Quarantine(ref("a"), "differs")), None),
        client.request("POST", "/v1/purge", json={"namespace": client.namespace, "key": key("c")}),
        client.request("GET", "/v1/tokens"),
    ]
    assert [answer.status for answer in answers] == statuses
    stored = [bool(admin.entry(name).variants) for name in "ab"]
    assert (stored, admin.stats()["hits"]) == ([right == "read", right != "read"], 1)


def test_a_digest_gives_no_access_to_another_namespace(admin):
    stored = admin.store("a")
    other = admin.holder_of("write", uuid.uuid4().hex)
    assert (other.get_blob(b"a"), other.offer(stored)) == (None, "needs_blob")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "cache.example"}, 200),
        ({"Host": "cache.example", "Origin": "https://cache.example"}, 200),
        ({"Origin": "https://cache.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://page.example", "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "cache.example", "Origin": "https://page.example"}, 403),
    ],
)
def test_the_dashboard_works_behind_a_proxy_and_other_pages_do_not(admin, headers, status):
    body = {"namespace": admin.namespace}
    assert admin.request("POST", "/v1/purge", json=body, headers=headers).status == status
