import uuid

import pytest

from tests.service.protocol_client import ADMIN_TOKEN, Client
from tests.service.stores import open_store
from tests.support.servers import Server, redis_server, shared_seaweedfs, use_test_credentials


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def s3(pytestconfig, tmp_path_factory):
    return shared_seaweedfs(pytestconfig, tmp_path_factory)


@pytest.fixture
def credentials(monkeypatch):
    use_test_credentials(monkeypatch)


@pytest.fixture(scope="session", params=["embedded", "redis_s3"])
def new_storage_args(request):
    """Makes the arguments of a server on an empty cache."""
    if request.param == "embedded":
        return lambda database=0: []
    s3, redis_url = request.getfixturevalue("s3"), request.getfixturevalue("redis_url")
    return lambda database=0: s3.serve_args(f"{redis_url}/{database}")


@pytest.fixture(scope="session")
def server(new_storage_args, tmp_path_factory):
    """Shared between tests, which keep apart by namespace."""
    with Server(tmp_path_factory.mktemp("server"), *new_storage_args()) as server:
        yield server
    assert "Traceback" not in server.output()


@pytest.fixture(scope="session")
def guarded_server(new_storage_args, tmp_path_factory):
    """A shared server that asks for tokens."""
    folder = tmp_path_factory.mktemp("guarded")
    with Server(folder, *new_storage_args(), COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN) as server:
        yield server
    assert [word for word in ("Traceback", "cct_", ADMIN_TOKEN) if word in server.output()] == []


@pytest.fixture
def admin(guarded_server):
    return Client(guarded_server.url, uuid.uuid4().hex, ADMIN_TOKEN)


@pytest.fixture
def own_server(new_storage_args, tmp_path):
    """Its Redis database can be flushed without disturbing the shared server."""
    with Server(tmp_path, *new_storage_args(database=1)) as server:
        yield server
    assert "Traceback" not in server.output()


@pytest.fixture
def client(server):
    return Client(server.url, uuid.uuid4().hex)


@pytest.fixture
def store(server, credentials):
    """The shared server's durable store, for looking at and for damaging."""
    with open_store(server) as store:
        yield store
