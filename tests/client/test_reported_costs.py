"""What the service makes of the events of real compiles."""

import time

import pytest

from tests.client.programs import PRODUCT
from tests.service.protocol_client import Client
from tests.service.reporting import view


def test_a_cold_run_costs_and_a_fresh_one_saves_each_second_once(machine, own_server):
    client, frames = Client(own_server.url), {"COMPILE_CACHE_FRAMES": None}
    start = time.time()
    machine().run(PRODUCT, COMPILE_CACHE_JOB="train", **frames)
    elapsed = time.time() - start
    machine().run(PRODUCT, COMPILE_CACHE_JOB="train", **frames)

    cold, fresh = (view(client, "job", job="train", run=run) for run in (1, 2))
    charged = {step["kind"]: step for step in cold["steps"] if not step["nested"]}
    assert all(charged[kind]["compile_seconds"] > 0 for kind in ("frame", "aot", "fx"))
    costs = [sum(c["compile_seconds"] for c in each) for each in (cold["causes"], charged.values())]
    assert costs == pytest.approx([cold["compile_seconds"]] * 2, abs=1e-4)
    assert cold["compile_seconds"] < elapsed

    graphs = [step for step in fresh["steps"] if step["kind"] in ("frame", "aot", "fx")]
    assert [(step["kind"], step["outcome"]) for step in graphs if not step["nested"]] == [
        ("frame", "hit")
    ]
    assert (fresh["misses"], fresh["compile_seconds"], fresh["causes"]) == (0, 0, [])
