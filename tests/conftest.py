import itertools
import shutil
import uuid

import pytest
from hypothesis import settings

from tests.support.machines import JOB_PATH, WITHOUT_FRAMES, Machine, Zygote, base_environment
from tests.support.servers import Server
from tests.triton.fixtures import triton_machine, triton_zygote, with_triton  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_environment(tmp_path_factory):
    """For tests that are not about start-up: one precompiled header, and no ISA probes."""
    temporary = tmp_path_factory.mktemp("shared-tmp")
    yield base_environment(temporary) | {"TORCHINDUCTOR_VEC_ISA_OK": "1", "PYTHONPATH": JOB_PATH}
    shutil.rmtree(temporary)


@pytest.fixture(scope="session")
def zygotes(shared_environment):
    """Two, so that a test's machines differ in hash seed and in what PyTorch has set up lazily."""
    pair = [
        Zygote(shared_environment | {"PYTHONHASHSEED": "1"}, "--warm"),
        Zygote(shared_environment | {"PYTHONHASHSEED": "2"}),
    ]
    yield pair
    for zygote in pair:
        zygote.stop()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared-server")) as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path / "server") as server:
        yield server


@pytest.fixture
def machine(request, tmp_path, shared_environment, zygotes):
    """Makes fresh machines.

    They use `own_server` if the test asks for it. Otherwise tests share a server and so build each
    kernel once, while a key tag keeps their graphs apart.
    """
    name = "own_server" if "own_server" in request.fixturenames else "shared_server"
    tag = uuid.uuid4().hex
    environment = shared_environment | {
        "COMPILE_CACHE_URL": request.getfixturevalue(name).url,
        "COMPILE_CACHE_JOB": tag,
        "TORCH_COMPILE_CACHE_KEY_TAG": tag,
    }
    if request.node.get_closest_marker("without_frames"):
        environment |= WITHOUT_FRAMES
    numbers = itertools.count()

    def make(*, forked=True):
        number = next(numbers)
        zygote = zygotes[number % 2] if forked else None
        return Machine(tmp_path / f"machine-{number}", environment, zygote)

    make.job = tag
    return make
