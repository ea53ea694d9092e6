"""The project as users get it: from a wheel or a git URL, far from the checkout."""

import json
import subprocess
from pathlib import Path

import pytest
import urllib3
from packaging.requirements import Requirement

from benchmarks.compiler import CountingCompiler
from benchmarks.machine import clean_environment, fresh_machine
from benchmarks.servers import embedded_server
from tests.packaging.installation import link_package, run

# One worker runs them all, so that each environment is installed once.
pytestmark = pytest.mark.xdist_group("packaging")

LIST_MODULES = "import json, sys; print(json.dumps(list(sys.modules)))"
COMPILE = """
import json, torch
from torch._dynamo.utils import counters

values = torch.compile(lambda x: x.sin() * 2)(torch.arange(64.0)).tolist()
print(json.dumps({"values": values, "hits": counters["inductor"]["fxgraph_cache_hit"]}))
"""


@pytest.fixture(params=["from_wheel", "from_git"])
def bare(request):
    return request.getfixturevalue(request.param)


def modules_at_start_up(installation, variables):
    with fresh_machine() as machine:
        job = machine.run(["-c", LIST_MODULES], variables, python=installation.python)
    assert job.stderr == ""
    return json.loads(job.stdout)


def test_bare_install_has_the_client(bare):
    code = "import compile_cache as c; c.enable, c.stats; print(c.__file__)"
    location = Path(run(bare.python, "-c", code, cwd=bare.root).strip())
    assert location.is_relative_to(bare.site_packages)
    assert location.with_name("py.typed").exists()


def test_bare_install_has_cachectl(bare):
    usage = run(bare.cachectl, "--help", cwd=bare.root)
    assert all(command in usage for command in ("serve", "stats", "purge"))


def test_bare_install_pulls_neither_torch_nor_the_service(bare):
    installed = bare.distributions()
    assert "torch-compile-cache" in installed
    assert not installed & {"torch", "triton", "boto3", "fastapi", "redis", "uvicorn"}


def test_serve_without_the_extra_names_it(from_wheel, tmp_path):
    command = [from_wheel.cachectl, "serve", "--data-dir", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "[service]" in done.stderr
    assert "Traceback" not in done.stderr


def test_nothing_is_imported_without_the_variable(bare):
    assert [name for name in modules_at_start_up(bare, {}) if "compile_cache" in name] == []


def test_the_variable_alone_starts_the_client(bare, server_url):
    assert (bare.site_packages / "torch_compile_cache_autoload.pth").exists()
    assert "compile_cache.hooks" in modules_at_start_up(bare, {"COMPILE_CACHE_URL": server_url})


@pytest.fixture(scope="module")
def server_url(with_service):
    with embedded_server(with_service.cachectl) as port:
        yield f"http://127.0.0.1:{port}"


def test_the_service_runs_without_torch(with_service, server_url):
    assert "torch" not in with_service.distributions()
    assert urllib3.request("GET", f"{server_url}/readyz", timeout=30).status == 200


def test_the_wheel_ships_the_whole_dashboard(repository, with_service, server_url):
    def files(root):
        folder = root / "compile_cache_service/dashboard"
        found = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        return {str(path.relative_to(folder)): path.read_bytes() for path in found}

    shipped = files(with_service.site_packages)
    assert shipped == files(repository / "service")
    for route, name in (("", "index.html"), ("assets/app.js", "assets/app.js")):
        assert urllib3.request("GET", f"{server_url}/{route}", timeout=30).data == shipped[name]


def test_doctor_without_torch_says_so(from_wheel, server_url):
    command = [from_wheel.cachectl, "doctor", "--json", "--url", server_url]
    done = subprocess.run(command, capture_output=True, env=clean_environment(), timeout=120)
    checks = json.loads(done.stdout)["checks"]
    assert [each["check"] for each in checks if each["status"] == "failed"] == ["torch"]


def test_a_second_machine_builds_nothing(from_wheel, server_url, tmp_path):
    torch_only = tmp_path / "torch-only"
    torch_only.mkdir()
    link_package(Requirement("torch"), torch_only)
    compiler = CountingCompiler(tmp_path)
    variables = {
        "COMPILE_CACHE_URL": server_url,
        "PYTHONPATH": str(torch_only),
        "CXX": str(compiler.path),
    }

    def compile_on_fresh_machine():
        builds_before = compiler.builds()
        with fresh_machine() as machine:
            job = machine.run(["-c", COMPILE], variables, python=from_wheel.python)
        print(job.stderr)  # the client's warnings, shown if the test fails
        return {**json.loads(job.stdout), "builds": compiler.builds() - builds_before}

    first = compile_on_fresh_machine()
    assert first["hits"] == 0
    assert first["builds"] > 0
    assert compile_on_fresh_machine() == {"values": first["values"], "hits": 1, "builds": 0}
