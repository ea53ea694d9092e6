import itertools
import logging
import uuid

import pytest

from compile_cache import log
from tests.fleet.support import Job, proxy_to
from tests.service.protocol_client import Client


@pytest.fixture
def admin(shared_server):
    """Speaks for the operator, in the test's own namespace."""
    return Client(shared_server.url, uuid.uuid4().hex)


@pytest.fixture
def proxy(shared_server):
    with proxy_to(shared_server.url) as proxy:
        yield proxy


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(log, "_warned", {})
    return lambda: [it.getMessage() for it in caplog.records if it.levelno >= logging.WARNING]


@pytest.fixture
def job(admin, tmp_path):
    """Starts jobs in this process, each on a fresh machine unless it names one."""
    jobs = []
    numbers = itertools.count()

    def environment(machine=None, **variables):
        defaults = {"URL": admin.url, "NAMESPACE": admin.namespace}
        defaults["LOCAL_DIR"] = tmp_path / (machine or f"fresh-{next(numbers)}")
        return {f"COMPILE_CACHE_{k}": str(v) for k, v in (defaults | variables).items()}

    def start(machine=None, **variables):
        jobs.append(Job(environment(machine, **variables)))
        return jobs[-1]

    start.environment = environment
    yield start
    for each in jobs:
        each.session.close()
