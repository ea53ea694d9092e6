"""Machines with a GPU: a real one if there is one, else the stand-in driver."""

import os
import shutil
import subprocess
from importlib.metadata import version

import pytest
from packaging.version import Version

from tests.gpu import stand_in
from tests.support.machines import Zygote


def has_real_gpu():
    listing = shutil.which("nvidia-smi") and subprocess.run(
        ["nvidia-smi", "-L"], capture_output=True
    )
    return bool(listing) and b"GPU 0" in listing.stdout


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """The variables that select the stand-in. Empty on a real GPU."""
    if has_real_gpu():
        return {}
    try:
        return stand_in.build(tmp_path_factory.mktemp("driver"))
    except stand_in.Unavailable as error:
        stop = pytest.fail if os.environ.get("GPU_TESTS_MUST_RUN") else pytest.skip
        return stop(f"{error}: run `make test-gpu`")


@pytest.fixture
def on_stand_in(driver):
    if not driver:
        pytest.skip("it changes the machine's GPU, which only the stand-in can")


@pytest.fixture(scope="session")
def gpu_environment(shared_environment, driver):
    # Without workers, a job sees each of its own compiles.
    return shared_environment | driver | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


@pytest.fixture(scope="session")
def gpu_zygote(gpu_environment):
    zygote = Zygote(gpu_environment)
    yield zygote
    zygote.stop()


@pytest.fixture
def gpu_machine(machine, driver, gpu_environment, gpu_zygote):
    """Makes fresh machines, whose cards are of one model. The test has a namespace to itself."""

    # Importing an older compiler starts CUDA, which a child of a fork cannot use.
    can_fork = driver and Version(version("torch")).release >= (2, 16)

    def make(*, forked=True):
        made = machine(forked=False)
        made.zygote = gpu_zygote if forked and can_fork else None
        made.environment |= gpu_environment | {"COMPILE_CACHE_NAMESPACE": machine.job}
        if driver:
            (traces := made.folder / "traces").mkdir()
            host = made.folder.name.rpartition("-")[2]
            made.environment |= {"STAND_IN_TRACES": str(traces), "STAND_IN_HOST": host}
        return made

    return make
