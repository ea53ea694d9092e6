"""The copies that the release left on a machine are used, and its backlog is uploaded."""

import pytest

from compile_cache.core.session import Session
from tests.fleet.support import Job
from tests.support.machines import NO_SERVER

KEY = "ab" * 32
COMPILE_OFFLINE = f"""
import sys
from compile_cache.lookup import Lookup
from compile_cache.session import Session
from compile_cache.settings import read_settings

variables = {{"COMPILE_CACHE_URL": "{NO_SERVER}", "COMPILE_CACHE_LOCAL_DIR": sys.argv[1]}}
session = Session(read_settings(variables))
lookup = Lookup(session, "cpp", "kernel")
lookup.key = "{KEY}"
lookup.store({{"content": b"built by the release"}}, 1.0)
session.close()
"""


@pytest.fixture
def start(release, tmp_path):
    release.python("-c", COMPILE_OFFLINE, tmp_path / "host")

    def start(url, machine="host"):
        variables = {"COMPILE_CACHE_URL": url, "COMPILE_CACHE_LOCAL_DIR": str(tmp_path / machine)}
        return Job(variables, Session)

    return start


def load(job):
    lookup = job.lookup("kernel", "cpp")
    lookup.key = KEY
    return job.load(lookup), job.end()


def test_they_serve_while_the_server_is_away(start):
    assert load(start(NO_SERVER)) == ("built by the release", {"local_hits": 1})


def test_their_backlog_goes_to_the_first_server_alone(start, own_server):
    assert start(own_server.url).end() == {"stores": 1}
    assert load(start(own_server.url, "fresh")) == ("built by the release", {"hits": 1})
    assert load(start(NO_SERVER)) == (None, {"errors": 1})
