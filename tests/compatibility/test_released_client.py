"""Today's server serves the release's client and its `cachectl`."""

import json
import os
from dataclasses import dataclass

import pytest

from tests.compatibility.sample_cache import WITH_TOKENS
from tests.service.protocol_client import ADMIN_TOKEN, Client
from tests.support.machines import Machine, Run
from tests.support.servers import Server, cachectl

pytestmark = pytest.mark.xdist_group("compatibility")

# A matrix product calls a library, so Inductor builds no C++ for it.
JOB = """
import compile_cache

def product(a, b):
    return a @ b

a, b = torch.randn(4, 8), torch.randn(8, 2)
correct = torch.allclose(torch.compile(product)(a, b), a @ b)
ours = [module for name, module in sys.modules.items() if name.startswith("compile_cache")]
report(correct, files=[module.__file__ for module in ours])
"""


@dataclass
class Fleet:
    """Today's server, after two machines with the released client have run the same job."""

    server: Server
    first: Run
    second: Run

    @property
    def access(self):
        return {"COMPILE_CACHE_URL": self.server.url, "COMPILE_CACHE_TOKEN": ADMIN_TOKEN}


@pytest.fixture(scope="module")
def fleet(release, shared_environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released-client")
    with Server(folder / "server", **WITH_TOKENS) as server:
        environment = shared_environment | {
            "PYTHONPATH": release.python_path + os.pathsep + shared_environment["PYTHONPATH"],
            "COMPILE_CACHE_URL": server.url,
            "COMPILE_CACHE_TOKEN": Client(server.url, token=ADMIN_TOKEN).holder_of("write").token,
            "COMPILE_CACHE_JOB": "train",
            "COMPILE_CACHE_TIMEOUT": "60s",
        }
        runs = [Machine(folder / name, environment).run(JOB) for name in ("first", "second")]
        yield Fleet(server, *runs)
    assert "Traceback" not in server.output()


def printed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_machine_stores_and_another_hits(fleet, release):
    for run in (fleet.first, fleet.second):
        assert (run.correct, run.warnings) == (True, [])
        assert {file.startswith(str(release.folder)) for file in run.report["files"]} == {True}
    assert {event["outcome"] for event in fleet.first.events("aot", "fx")} == {"miss"}
    assert {event["outcome"] for event in fleet.second.events()} == {"hit"}
    assert fleet.second.events("aot", "fx")


def test_the_released_cachectl_reads_and_manages_the_cache(fleet, release, tmp_path):
    def run(*args):
        return json.loads(printed(release.cachectl(*args, "--json", **fleet.access)))

    assert run("doctor", "--skip-torch")["ok"]
    assert run("stats")["hits"] == len(fleet.second.events())
    assert [job["job"] for job in run("jobs")["jobs"]] == ["train", "train"]
    assert run("jobs", "train")["steps"]
    assert run("explain", "--job", "train")["outcomes"]["misses"]
    [graph] = run("ls", "--kind", "fx")["entries"]
    assert run("show", graph["key"])["variants"] == 1
    assert run("pin", graph["key"])["changed"] == 1
    assert run("gc")["evicted_entries"] == 0

    variants = run("export", "--job", "train", tmp_path / "export")["variants"]
    assert run("import", "--namespace", "copy", tmp_path / "export")["imported"] == variants > 0
    assert run("purge", "--namespace", "copy", "--yes")["variants"] == variants

    assert run("token", "create", "ci", "--read", "default")["status"] == "active"
    assert run("token", "revoke", "ci")["tokens"][0]["status"] == "revoked"
    printed(release.cachectl("read-through", "set", "copy", "default", **fleet.access))
    assert run("audit")["actions"][0]["action"] == "read-through set"


def test_entries_under_the_older_key_scheme_list_export_and_purge(fleet, tmp_path):
    def run(*args):
        return json.loads(printed(cachectl(*args, "--json", **fleet.access)))

    # A copy is purged, so that the other tests find the job's entries in any order.
    variants = run("export", "--namespace", "default", tmp_path / "export")["variants"]
    run("import", "--namespace", "older", tmp_path / "export")
    entries = run("ls", "--namespace", "older")["entries"]
    assert {entry["key"] for entry in entries} >= {e["key"] for e in fleet.second.events()}
    shown = run("show", fleet.second.events("fx")[0]["key"], "--namespace", "older")
    assert shown["parts"]["the key scheme"] == "1"
    assert run("purge", "--namespace", "older", "--yes")["variants"] == variants
    assert run("ls", "--namespace", "older")["entries"] == []
