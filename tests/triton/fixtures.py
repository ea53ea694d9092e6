import importlib.util
import os

import pytest

from tests.support.machines import JOB_PATH, ROOT, Zygote


@pytest.fixture(scope="session")
def with_triton():
    """The variables under which a job can import Triton."""
    if importlib.util.find_spec("triton"):
        return {}
    if (folder := ROOT / ".tools/triton").is_dir():
        return {"PYTHONPATH": f"{JOB_PATH}{os.pathsep}{folder}"}
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop("Triton is missing: run scripts/get-triton .venv/bin/python")


@pytest.fixture(scope="session")
def triton_zygote(shared_environment, with_triton):
    zygote = Zygote(shared_environment | with_triton)
    yield zygote
    zygote.stop()


@pytest.fixture
def triton_machine(machine, with_triton, triton_zygote):
    """Makes fresh machines that have Triton. The test has a namespace to itself."""

    def make(*, forked=False):
        made = machine(forked=False)
        made.environment |= with_triton | {"COMPILE_CACHE_NAMESPACE": machine.job}
        made.zygote = triton_zygote if forked else None
        return made

    make.namespace = machine.job
    return make
