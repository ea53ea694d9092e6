import json
import re
import subprocess

import pytest
import trustme

from tests.cli.test_start import assert_one_line
from tests.service.protocol_client import ADMIN_TOKEN, Client
from tests.support.servers import CACHECTL, Server, cachectl, clean_environment


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as server:
        yield lambda *args, token=ADMIN_TOKEN: cachectl(
            *args, COMPILE_CACHE_URL=server.url, COMPILE_CACHE_TOKEN=f"{token}\n"
        )


def test_the_life_of_a_token(run, tmp_path):
    created = run(
        "token", "create", "CI", "--write", "Main, nightly", "--read", "*", "--expires", "30 days"
    )
    assert re.fullmatch(r"cct_\w{64}\n", created.stdout) and "cct_" not in created.stderr
    (tmp_path / "token").write_text(created.stdout)
    as_ci = ["--token-file", tmp_path / "token"]
    assert run("stats", "--json", *as_ci).returncode == 0
    assert_one_line(run("token", "list", *as_ci), 5, "the token ci lacks the admin right")
    assert re.search(r"ci +read \*, write main, write nightly +active", run("token", "list").stdout)
    assert "purge --writer ci" in run("token", "revoke", "ci").stdout
    assert_one_line(run("stats", *as_ci), 5, "the token ci has been revoked")
    [listed] = json.loads(run("token", "list", "--json").stdout)["tokens"]
    assert (listed["status"], round(listed["expires_at"] - listed["created_at"])) == (
        "revoked",
        30 * 86400,
    )
    assert re.search(
        r"bootstrap +127.0.0.1 +token revoke +token=ci", run("audit", "--limit", 1).stdout
    )
    assert re.search(r"expires_at=\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\s", run("audit").stdout)


def test_read_through_is_set_listed_and_removed(run):
    assert run("read-through", "set", "Exp", "main").stdout == "Jobs in exp now also read main.\n"
    assert re.search(r"exp +main", run("read-through", "list").stdout)
    assert_one_line(run("read-through", "set", "main", "exp"), 2, "main -> exp -> main")
    assert run("read-through", "remove", "exp").returncode == 0
    actions = json.loads(run("audit", "--json", "--since", "60m").stdout)["actions"]
    assert [each["action"] for each in actions[:2]] == ["read-through remove", "read-through set"]


@pytest.mark.parametrize(
    ("args", "token", "exit_code", "words"),
    [
        (["stats"], "", 5, "COMPILE_CACHE_TOKEN"),
        (["stats"], "hidden-secret", 5, "does not know the token"),
        (["stats"], "hidden\nsecret", 2, "one word"),
        (["stats", "--token-file", "hidden-secret"], "", 2, "cannot read the token's file"),
        (["token", "create", "a"], ADMIN_TOKEN, 2, "say what the token may do"),
        (["token", "revoke", "hidden-secret"], ADMIN_TOKEN, 4, "no token that you manage"),
        (["serve", "--admin-token", "hidden-secret"], "", 2, "at least 16 characters"),
    ],
)
def test_a_refusal_is_one_line_that_quotes_no_secret(run, args, token, exit_code, words):
    result = run(*args, token=token)
    assert_one_line(result, exit_code, words)
    assert "hidden" not in result.stderr


def test_tls_with_a_private_ca(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(cert := tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    trustme.CA().cert_pem.write_to_path(other_ca := tmp_path / "other.pem")
    serve = ["serve", "--port", "0", "--data-dir", tmp_path / "data", "--tls-key", key]
    assert_one_line(cachectl(*serve, "--tls-cert", other_ca), 1, "a PEM certificate and its key")
    environment = clean_environment(COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN)
    command = [*CACHECTL, *serve, "--tls-cert", cert]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            url = next(line for line in server.stdout if "Listening" in line).split()[2]
            assert url.startswith("https://127.0.0.1:")
            idle_job = Client(url, token=ADMIN_TOKEN, ca_file=str(ca))
            idle_job.store("a")
            ask = ["token", "list", "--token", ADMIN_TOKEN, "--url", url]
            assert cachectl(*ask, "--ca-file", ca).stdout.startswith("There are no tokens")
            assert cachectl(*ask, COMPILE_CACHE_CA_FILE=f"{ca}\n").returncode == 0
            assert_one_line(cachectl(*ask), 3, "is not trusted")
            bare = url.removeprefix("https://")
            assert_one_line(cachectl("stats", "--url", bare), 3, f"if it serves TLS, use {url}")
            assert_one_line(cachectl(*ask, "--ca-file", other_ca), 3, "is not trusted")
            assert_one_line(cachectl(*ask, "--ca-file", key), 2, "cannot read certificates")
        finally:
            server.terminate()
        output = server.stdout.read()
    # uvicorn logs an error if it has to wait out the drain for an idle connection.
    assert (server.returncode, "ERROR" in output) == (0, False), output
