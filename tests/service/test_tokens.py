import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from compile_cache_service.access.control import CHANGES
from tests.service.protocol_client import ADMIN_TOKEN, Client, problem
from tests.service.stores import open_store
from tests.support.servers import Server, cachectl, redis_server
from tests.support.waiting import wait_until


def name_of(client):
    return client.query("whoami")["name"]


def test_a_token_says_who_holds_it_and_is_stored_as_a_hash(guarded_server, admin, credentials):
    name = admin.namespace
    token = admin.issue(f" {name.upper()}\n", {" Main ": "read", "main": "write", "*": "read"})
    expected = {"authenticated": True, "name": name, "grants": {"main": "write", "*": "read"}}
    assert Client(admin.url, token=token).query("whoami") == {**expected, "expires_at": None}
    assert (
        admin.request("GET", "/v1/whoami", headers={"Authorization": f"bearer  {token} "}).status
        == 200
    )
    with open_store(guarded_server) as store:
        # Records of statistics are merged, and so deleted, at any time.
        stored = b"".join(filter(None, store.read_many(list(store.names("v1/records/")))))
    shown = json.dumps([admin.query("tokens"), admin.query("audit")]).encode()
    assert name.encode() in stored and name.encode() in shown
    assert token[4:].encode() not in stored + shown and ADMIN_TOKEN.encode() not in stored + shown


def test_a_token_expires(admin):
    client = Client(
        admin.url, token=admin.issue(admin.namespace, {"*": "read"}, lifetime_seconds=0.2)
    )
    wait_until(lambda: client.whoami().status == 401)
    assert problem(client.whoami())[1] == f"the token {admin.namespace} has expired"


@pytest.mark.parametrize("by", ["name", "token"])
def test_a_revoked_token_is_refused_at_once_and_its_name_is_free(admin, by):
    client = admin.holder_of("write")
    name = name_of(client)
    for _ in range(2):
        answer = admin.admin("tokens/revoke", name=name if by == "name" else client.token)
        assert [(each["name"], each["status"]) for each in answer["tokens"]] == [(name, "revoked")]
    successor = Client(admin.url, token=admin.issue(name, {"*": "read"}))
    assert problem(client.whoami()) == (401, f"the token {name} has been revoked")
    assert name_of(successor) == name


def test_an_admin_issues_nothing_wider_or_longer_than_their_own_token(admin):
    own, name = admin.namespace, uuid.uuid4().hex
    grants = {own: "admin", "main": "write"}
    lead = Client(admin.url, token=admin.issue(own, grants, lifetime_seconds=3600))
    for wider in [{"*": "read"}, {"main": "read"}, {own: "read", "other": "read"}]:
        lead.admin("tokens", 403, name=name, grants=wider)
    lead.admin("tokens", 403, name=name, grants={own: "read"}, lifetime_seconds=7200)
    issued = lead.admin("tokens", name=name, grants={own: "admin"})
    assert (issued["expires_at"], issued["created_by"]) == (lead.query("whoami")["expires_at"], own)
    # Its own token reaches beyond the namespace, so it is not among those that it manages.
    assert [each["name"] for each in lead.query("tokens")["tokens"]] == [name]
    outsider = name_of(admin.holder_of("read", "main"))
    lead.admin("tokens/revoke", 404, name=outsider)
    admin.admin("tokens/revoke", name=outsider)
    lead.admin("tokens", 409, name=outsider, grants={own: "write"})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "two words"}, "name must be"),
        ({"name": "Bootstrap"}, "is reserved"),
        ({"name": ADMIN_TOKEN}, "must not be a token"),
        ({"name": "cct_" + "ab" * 16}, "must not be a token"),
        ({"grants": {}}, "at least one right"),
        ({"grants": {"a/b": "read"}}, "the namespace 'a/b'"),
        ({"grants": {"cct_" + "ab" * 32: "read"}}, "the namespace 'cct_[hidden]'"),
        ({"grants": {"a": "own"}}, "not a valid NewToken"),
        ({"lifetime_seconds": 0}, "more than zero"),
        ({"expires": 60}, "unknown field"),
    ],
)
def test_a_mistaken_request_names_its_cause(admin, fields, words):
    request = {"name": admin.namespace, "grants": {"a": "read"}, **fields}
    assert words in admin.admin("tokens", 400, **request)["error"]


def test_an_open_server_issues_no_token(client):
    assert client.query("whoami")["authenticated"] is False
    assert (
        "--admin-token-file" in client.admin("tokens", 400, name="a", grants={"*": "read"})["error"]
    )


def test_the_admin_log_is_paged_and_shows_each_admin_their_own_namespaces(admin):
    lead = admin.holder_of("admin")
    admin.holder_of("read", "elsewhere")
    lead.issue(admin.namespace, {admin.namespace: "write"})
    lead.admin("tokens/revoke", name=admin.namespace)
    actions = lead.query("audit")["actions"]
    assert [(each["actor"], each["action"], each["address"]) for each in actions] == [
        (name_of(lead), "token revoke", "127.0.0.1"),
        (name_of(lead), "token create", "127.0.0.1"),
        ("bootstrap", "token create", "127.0.0.1"),
    ]
    first = lead.query("audit", limit=2)
    assert first["actions"] + lead.query("audit", cursor=first["cursor"])["actions"] == actions
    assert lead.query("audit", since_seconds=0)["actions"] == []
    assert problem(lead.request("GET", "/v1/audit?limit=0"))[0] == 400
    assert admin.holder_of("write").request("GET", "/v1/audit").status == 403


def test_replicas_agree_on_tokens_whatever_becomes_of_redis(s3, tmp_path):
    with redis_server(tmp_path / "redis") as url:
        args = s3.serve_args(url)
        with (
            Server(tmp_path / "a", *args, COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as first,
            Server(tmp_path / "b", *args, COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as second,
            redis.Redis.from_url(url) as db,
        ):
            admin = Client(first.url, token=ADMIN_TOKEN)

            def issue_and_use(name):
                client = Client(second.url, token=admin.issue(name, {"*": "write"}))
                assert name_of(client) == name
                return client

            with ThreadPoolExecutor(3) as pool:
                kept, leaked, later = pool.map(issue_and_use, ["kept", "leaked", "later"])
            admin.admin("tokens/revoke", name="leaked")
            wait_until(lambda: leaked.whoami().status == 401)
            db.flushall()
            assert [each.whoami().status for each in (kept, leaked, later)] == [200, 401, 200]
            db.shutdown(nosave=True)
            admin.admin("tokens/revoke", name="later")
            wait_until(lambda: later.whoami().status == 401)
            assert name_of(kept) == "kept"


def test_a_restart_without_the_secret_keeps_the_tokens_and_ends_the_secret(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text(f"{ADMIN_TOKEN}\r\n")
    with Server(tmp_path, "--admin-token-file", secret) as server:
        admin = Client(server.url, token=ADMIN_TOKEN)
        assert "restart" in admin.admin("tokens/revoke", 400, name="bootstrap")["error"]
        token = admin.issue("admin", {"*": "admin"})
    with Server(tmp_path) as server:
        statuses = [Client(server.url, token=t).whoami().status for t in (token, ADMIN_TOKEN, "")]
        assert statuses == [200, 401, 401]
        assert len(Client(server.url, token=token).query("audit")["actions"]) == 1


def test_a_server_that_cannot_read_the_tokens_serves_reads_alone(tmp_path):
    with Server(tmp_path, COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as server:
        client = Client(server.url, token=ADMIN_TOKEN).holder_of("write")
        stored = client.store("a")
        damaged = server.data_dir / "objects" / CHANGES / "damaged"
        damaged.write_bytes(b"\xc1")
        (server.data_dir / "objects/v1/access-version").write_text("changed")
        wait_until(lambda: client.post("publish", b"\x81\xa6offers\x90", None).status == 503)
        assert client.entry("a").variants == [stored]
        client.report()
        damaged.unlink()
        client.store("b")
    damaged.write_bytes(b"\xc1")
    result = cachectl("serve", "--port", 0, "--data-dir", server.data_dir)
    assert (result.returncode, "restore or delete it" in result.stderr) == (1, True)
