"""`cachectl doctor`, on real servers and real interpreters."""

import json
import socket
import venv

import pytest

from tests.cli.secured import secured  # noqa: F401
from tests.service.protocol_client import Client
from tests.support.servers import cachectl

# ruff: noqa: F811

# A torch of a supported version in which one function has another name.
VENDOR_BUILD = """
from importlib.machinery import SourceFileLoader

def get_code(loader, name, usual=SourceFileLoader.get_code):
    if name != "torch._inductor.cpu_vec_isa":
        return usual(loader, name)
    return compile(loader.get_source(name).replace("check_build", "try_build"), loader.path, "exec")

SourceFileLoader.get_code = get_code
"""


@pytest.fixture(scope="module")
def job(secured, tmp_path_factory):
    """The variables of a job that has nothing wrong with it."""
    return secured.variables(secured.token("trainer", {"default": "write"})) | {
        "COMPILE_CACHE_LOCAL_DIR": str(tmp_path_factory.mktemp("machine") / "local"),
        "COMPILE_CACHE_TIMEOUT": "600",
    }


def doctor(variables, *args):
    """The exit code, and each check that failed or warned, in words."""
    done = cachectl("doctor", "--json", *args, **variables)
    assert done.stderr == ""
    assert not (token := variables.get("COMPILE_CACHE_TOKEN")) or token not in done.stdout
    diagnosis = json.loads(done.stdout)
    assert diagnosis["ok"] == (done.returncode == 0)
    faults = [each for each in diagnosis["checks"] if each["status"] in ("failed", "warning")]
    assert all(each["fix"] for each in faults)
    return done.returncode, ["{status} {check}: {detail} {fix}".format(**each) for each in faults]


def test_a_sound_machine_passes_and_nothing_changes(secured, job, tmp_path):
    def state():
        # Beside these the server writes records of its own, in its own time.
        files = [p for p in (secured.data_dir / "objects").rglob("*") if p.is_file()]
        kept = [p for p in files if {"blobs", "manifests", "probes"} & set(p.parts)]
        return secured.client().stats(), kept

    before = state()
    done = cachectl("doctor", "--strict", **job, TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stdout
    passed = [line[9:22].strip() for line in done.stdout.splitlines() if line.startswith("ok")]
    assert {"tls", "token", "rights", "round trip", "hook", "torch", "compiler"} < set(passed)
    assert "2 MiB were stored, read back and deleted" in done.stdout
    assert state() == before
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value", "exit_code", "words"),
    [
        ("URL", "", 1, "failed settings: COMPILE_CACHE_URL is not set"),
        ("MODE", "OFF", 1, "Unset COMPILE_CACHE_MODE"),
        ("TIMEOUT", "soon", 1, "failed settings: COMPILE_CACHE_TIMEOUT"),
        ("MODE", "verify", 0, "warning settings: Verify mode"),
        ("NAME_SPACE", "team", 0, "Rename it to COMPILE_CACHE_NAMESPACE"),
        ("LOCAL_DIR", f"{__file__}/local", 1, "failed local folder"),
        ("SIGNING_KEY_FILE", __file__, 1, "is not an Ed25519 private key"),
        ("TRUSTED_KEYS", f"ed25519:{'A' * 43}=", 0, "Jobs store unsigned entries"),
        ("CA_FILE", "", 3, "point COMPILE_CACHE_CA_FILE at"),
        ("CA_FILE", __file__, 3, "holds no certificate"),
        ("TOKEN", "", 5, "failed token"),
        ("TOKEN", "a-mistyped-secret", 5, "failed token"),
        ("NAMESPACE", "other", 5, "Set COMPILE_CACHE_NAMESPACE to one of: default"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_each_wrong_variable_is_the_one_finding(job, name, value, exit_code, words):
    code, [fault] = doctor(job | {f"COMPILE_CACHE_{name}": value}, "--skip-torch")
    assert code == exit_code
    assert words in fault


def test_each_wrong_url_is_the_one_finding(secured, shared_server, job):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, words in {
            f"http://127.0.0.1:{closed.getsockname()[1]}": "failed connection",
            secured.url.replace("127.0.0.1", "localhost"): "a name that the certificate lists",
            secured.url.replace("https", "http"): "Check the scheme",
            shared_server.url.replace("http", "https"): "If the server has no TLS",
            shared_server.url + "/v1": "the path in COMPILE_CACHE_URL",
        }.items():
            code, [fault] = doctor(job | {"COMPILE_CACHE_URL": url}, "--skip-torch")
            assert code == 3
            assert words in fault


def test_a_token_that_only_reads_needs_the_mode_to_match(secured, job):
    token = secured.token("short", {"*": "read"}, lifetime_seconds=86400)
    job = job | {"COMPILE_CACHE_TOKEN": token}
    code, [expiry, rights] = doctor(job, "--skip-torch")
    assert (code, "expires in" in expiry, "MODE=read-only" in rights) == (5, True, True)
    job["COMPILE_CACHE_MODE"] = "read-only"
    assert [doctor(job, "--skip-torch", *flag)[0] for flag in ([], ["--strict"])] == [0, 1]
    Client(secured.url, token=token, ca_file=secured.ca_file).post("probe", b"", status=403)


def test_a_store_that_takes_no_writes_fails_the_round_trip(own_server, job):
    (own_server.data_dir / "objects/v1").mkdir(exist_ok=True)
    (own_server.data_dir / "objects/v1/probes").write_text("a file, where a folder must go")
    variables = job | {"COMPILE_CACHE_URL": own_server.url, "COMPILE_CACHE_TOKEN": ""}
    code, [fault] = doctor(variables, "--skip-torch")
    assert code == 3
    assert fault.startswith("failed round trip: Storing 2 MiB failed")


def test_an_interpreter_without_the_client_is_named(job, tmp_path):
    venv.create(tmp_path, symlinks=True)
    code, [fault] = doctor(job | {"PYTHONPATH": ""}, "--python", tmp_path / "bin/python")
    assert code == 1
    assert fault.startswith(f"failed hook: {tmp_path}/bin/python lacks")


def test_a_changed_seam_a_missing_compiler_and_switches_are_found(job, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(VENDOR_BUILD)
    variables = {
        "PYTHONPATH": str(tmp_path),
        "CXX": str(tmp_path / "no-compiler"),
        "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
    }
    code, faults = doctor(job | variables)
    assert code == 1
    assert [fault.partition(":")[0].split()[1] for fault in faults][:3] == [
        "torch",
        "compiler",
        "switches",
    ]
    assert "(VecISA.check_build is missing), so these layers are off: isa" in faults[0]
    assert "Unset TORCHINDUCTOR_FORCE_DISABLE_CACHES" in faults[2]
