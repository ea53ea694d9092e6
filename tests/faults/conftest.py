import pytest

from tests.faults.s3_proxy import s3_proxy
from tests.service.conftest import credentials, new_storage_args, redis_url, s3
from tests.support.servers import Server

__all__ = ["credentials", "new_storage_args", "redis_url", "s3"]


@pytest.fixture
def start(tmp_path, credentials):
    """Starts servers, and checks at the end that none met an error it did not expect."""
    servers = []

    def start_one(*args, **variables):
        servers.append(Server(tmp_path / f"server-{len(servers)}", *args, **variables))
        return servers[-1].start()

    yield start_one
    for server in servers:
        server.stop()
    assert [server.output() for server in servers if "Traceback" in server.output()] == []


@pytest.fixture
def proxy(s3):
    with s3_proxy(s3) as proxy:
        yield proxy
