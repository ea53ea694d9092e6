import socket
import subprocess
import sys

import pytest

from compile_cache.cli.commands.serve import serve
from tests.service.protocol_client import ADMIN_TOKEN, Client, event
from tests.support.servers import Server, cachectl, clean_environment


def assert_one_line(result, exit_code, words):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1)
    assert words in result.stderr


def run_main_after(code, *args):
    code = f"import sys; {code}; from compile_cache.cli.main import main; main()"
    command = [sys.executable, "-c", code, *args]
    environment = clean_environment()
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture
def closed_port():
    """Ours, so nothing else can be there, and not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["purge"], "say what to purge"),
        (["purge", "--all", "--job", "a"], "cannot be used with"),
        (["purge", "--older-than", "7"], "needs a unit"),
        (["explain", "a", "--job", "b"], "either a KEY or --job"),
        (["explain", "--job", "\udcff"], "not valid UTF-8"),
        (["stats", "--url", "ftp://127.0.0.1"], "must start with http"),
        (["serve", "--s3-bucket", "b"], "needs both --redis-url and --s3-bucket"),
        (["serve", "--workers", "2"], "--workers needs --redis-url and --s3-bucket"),
        (["serve", "--presign-above", "8MB"], "needs --redis-url"),
        (["serve", "--tls-key", "key.pem"], "needs --tls-cert"),
        (["serve", "--admin-token", ""], "at least 16 characters"),
        (["stats", "--token", "a", "--token-file", "b"], "either --token or --token-file"),
        (["doctor", "--token", "a", "--token-file", "b"], "either --token or --token-file"),
        (["serve", "--max-size", "0"], "leave it out for no limit"),
        (["serve", "--namespace-ttl", "7d"], "not of the form NAMESPACE=AGE"),
        (["serve", "--namespace-ttl", "a=7d,A=1d"], "given twice"),
        (["nothing"], "No such command"),
    ],
)
def test_a_mistake_gets_one_line(args, words, closed_port):
    assert_one_line(cachectl(*args, COMPILE_CACHE_URL=f"127.0.0.1:{closed_port}"), 2, words)


def test_an_absent_server_has_its_own_exit_code(closed_port):
    assert_one_line(cachectl("stats", "--url", f"127.0.0.1:{closed_port}"), 3, "no answer from")


def test_help_imports_nothing_heavy():
    heavy = "torch", "rich", "urllib3", "fastapi", "boto3", "redis"
    result = run_main_after(f"sys.modules.update(dict.fromkeys({heavy}))", "--help")
    assert (result.returncode, result.stderr, "explain" in result.stdout) == (0, "", True)


def test_serve_without_the_extra_says_how_to_install_it():
    result = run_main_after("sys.modules['uvicorn'] = None", "serve")
    assert_one_line(result, 1, "pip install 'torch-compile-cache[service]'")


def test_serve_refuses_to_be_open_to_a_network(tmp_path):
    result = cachectl("serve", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path)
    assert_one_line(result, 1, "--allow-unauthenticated")


@pytest.mark.parametrize("value", ["", " \n"])
@pytest.mark.parametrize("name", ["COMPILE_CACHE_ADMIN_TOKEN", "COMPILE_CACHE_ADMIN_TOKEN_FILE"])
def test_serve_refuses_an_empty_variable_for_the_admin_token(name, value, tmp_path):
    result = cachectl("serve", "--port", 0, "--data-dir", tmp_path, **{name: value})
    assert_one_line(result, 2, f"cachectl: {name} is empty; give it a value, or unset it")


def test_an_empty_variable_is_harmless_beside_a_real_admin_token(tmp_path):
    (secret := tmp_path / "secret").write_text(ADMIN_TOKEN)
    with Server(tmp_path, "--admin-token-file", secret, COMPILE_CACHE_ADMIN_TOKEN="") as server:
        statuses = [Client(server.url, token=token).whoami().status for token in (ADMIN_TOKEN, "")]
    assert statuses == [200, 401]


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("import ~no-such-user/x", 4, "cannot read ~no-such-user/x"),
        ("export ~no-such-user/x", 1, "cannot write ~no-such-user/x"),
        ("keygen ~no-such-user/x", 1, "~no-such-user/x"),
        ("keygen --public ~no-such-user/x", 4, "~no-such-user/x"),
        ("keygen --public no-such-file", 4, "no-such-file"),
    ],
)
def test_a_path_that_leads_nowhere_is_named(command, exit_code, message, closed_port):
    result = cachectl(*command.split(), COMPILE_CACHE_URL=f"127.0.0.1:{closed_port}")
    assert_one_line(result, exit_code, f"cachectl: {message}: No such file or directory\n")


def test_serve_names_an_absent_redis_or_bucket(closed_port, s3, redis_url):
    result = cachectl("serve", "--port", 0, *s3.serve_args(f"redis://127.0.0.1:{closed_port}"))
    assert_one_line(result, 1, "Redis failed")
    result = cachectl("serve", "--port", 0, *s3.serve_args(redis_url), "--s3-bucket", "absent")
    assert_one_line(result, 1, "NoSuchBucket")


@pytest.mark.parametrize(
    "typed", ["Main=10 GB,exp=1KiB", "main = 10GB exp=1 KiB\n", "main=10GB, exp=1024B,"]
)
def test_limits_per_namespace_are_read_as_people_type_them(typed, monkeypatch):
    expected = {"main": 10**10, "exp": 1024}
    assert (
        serve.make_context("serve", ["--namespace-max-size", typed]).params["namespace_max_size"]
        == expected
    )
    monkeypatch.setenv("COMPILE_CACHE_NAMESPACE_MAX_SIZE", typed)
    assert serve.make_context("serve", []).params["namespace_max_size"] == expected


def test_every_serve_flag_has_a_variable():
    assert {option.name: option.envvar for option in serve.params} == {
        option.name: f"COMPILE_CACHE_{option.name.upper()}" for option in serve.params
    }


def test_serve_obeys_variables_and_shares_neither_port_nor_folder(tmp_path):
    variables = {"COMPILE_CACHE_ALLOWED_HOST": "a.test,B.test", "COMPILE_CACHE_MAX_EVENTS": "1\n"}
    with Server(tmp_path, **variables) as server:
        client = Client(server.url)
        client.report(event("miss", "a"), event("bypass"))
        assert client.explain(job="train")["outcomes"] == {"bypasses": 1}
        answers = [client.request("GET", "/healthz", headers={"Host": f"{n}.test"}) for n in "abc"]
        assert [answer.status for answer in answers] == [200, 200, 403]
        through_proxy = {"Origin": "https://a.test"}
        assert client.request("GET", "/healthz", headers=through_proxy).status == 200
        same_port = cachectl("serve", "--port", server.port, "--data-dir", tmp_path / "other")
        assert_one_line(same_port, 1, "cannot listen")
        same_folder = cachectl("serve", "--port", 0, "--data-dir", server.data_dir)
        assert_one_line(same_folder, 1, "another server is using")
