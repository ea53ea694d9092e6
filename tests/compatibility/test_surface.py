"""The release's flags, variables, routes and public names all remain."""

import re
import uuid

import pytest

from tests.compatibility.release import RECORDED, SURFACE_SCRIPT, python
from tests.service.protocol_client import Client

pytestmark = pytest.mark.xdist_group("compatibility")


def released(topic):
    lines = (RECORDED / "surface.txt").read_text().splitlines()
    facts = [line for line in lines if line.startswith(f"{topic}: ")]
    assert facts
    return facts


@pytest.fixture(scope="module")
def facts_today():
    return set(python(SURFACE_SCRIPT).splitlines())


@pytest.mark.parametrize("topic", ["flags", "variables", "names", "protocol"])
def test_what_was_released_remains(topic, facts_today):
    gone = [fact for fact in released(topic) if fact not in facts_today]
    # A field that is only ever named, in calls and on the wire, moves when its base class grows.
    moved = re.compile(r"has field \d+")
    assert [f for f in gone if moved.sub("takes only by keyword", f) not in facts_today] == []


def test_every_released_route_is_served(shared_server):
    client = Client(shared_server.url, uuid.uuid4().hex)
    client.store("graph")  # An export of nothing is a 404.

    def is_served(method, route):
        # A route refuses a parameter such as "!" with a 400, where an unknown path gets a 404.
        path = re.sub(r"\{\w+\}", "!", route.replace("{name}", "app.js"))
        return client.request(method, path).status not in (404, 405)

    assert not is_served("POST", "/v1/namespaces/{namespace}/unknown")
    assert not is_served("POST", "/v1/stats")
    routes = [fact.split()[1:] for fact in released("routes")]
    assert [route for route in routes if not is_served(*route)] == []
