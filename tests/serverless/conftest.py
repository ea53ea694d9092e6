import json
import os
import uuid

import pytest

from tests.fleet.conftest import job, warnings  # noqa: F401
from tests.service.protocol_client import Client
from tests.support.servers import azurite, cachectl, shared_seaweedfs, use_test_credentials


@pytest.fixture(scope="session")
def s3(pytestconfig, tmp_path_factory):
    return shared_seaweedfs(pytestconfig, tmp_path_factory)


@pytest.fixture(scope="session")
def azure_variables(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as variables:
        yield variables


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def bucket(s3, monkeypatch):
    use_test_credentials(monkeypatch)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint_url)
    return f"s3://{s3.bucket}/{uuid.uuid4().hex}"


@pytest.fixture
def container(azure_variables, monkeypatch):
    for name, value in azure_variables.items():
        monkeypatch.setenv(name, value)
    return f"az://compile-cache/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", "bucket", "container"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def admin(folder):
    """Makes a folder the default URL of `job`."""
    return Client(folder, "default")


def endpoint():
    return {name: value for name, value in os.environ.items() if name == "AWS_ENDPOINT_URL"}


def ask(url, *args, **variables):
    done = cachectl(*args, "--json", COMPILE_CACHE_URL=str(url), **endpoint(), **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
