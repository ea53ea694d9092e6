"""What the service makes of the events of real compiles."""

import time

import pytest

from tests.client.programs import ONE_KERNEL, PRODUCT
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


# The clock jumps, as it does for a process that was frozen, whenever code is built or generated.
STALLS = """
    import os, time

    clock, jumps = time.perf_counter, []

    def stall(event, call):
        is_generated = event == "compile" and "eval_with_key" in str(call[1])
        if "STALL" in os.environ and (is_generated or event == "subprocess.Popen"):
            jumps.append(1000)

    # The client reads this clock during the trace, which must not keep the frame from being stored.
    time.perf_counter = lambda: clock() + sum(jumps)
    sys.addaudithook(stall)
"""


def test_a_writers_stalls_are_not_counted_as_time_saved(machine, own_server):
    writer = machine().run(STALLS + ONE_KERNEL, STALL="1")
    assert writer.outcomes("cpp") == {"cpp miss": 1}
    reader = machine().run(STALLS + ONE_KERNEL)
    assert reader.outcomes("frame", "aot", "fx", "cpp") == dict.fromkeys(
        ["frame hit", "aot hit", "fx hit", "cpp hit"], 1
    )
    assert max(event["saved_seconds"] for event in reader.events()) < 1000
    assert reader.report["stats"]["saved_seconds"] > 0


SLOW_LOAD = """
    import time

    clock, jumps = time.perf_counter, []
    time.perf_counter = lambda: clock() + sum(jumps)

    def load_slowly(event, call):
        if event == "exec" and "async_compile" in getattr(call[0], "co_names", ()):
            jumps.append(1000)

    from compile_cache.core import pace

    pace.without_stalls = lambda seconds, work: seconds
    sys.addaudithook(load_slowly)
"""


@pytest.mark.parametrize("frames", [None, "0"])
def test_loading_a_graph_is_a_cost_only_where_pytorch_has_no_copy_to_load(
    machine, own_server, frames
):
    host, variables = machine(), {"COMPILE_CACHE_FRAMES": frames}
    host.run(ONE_KERNEL, **variables)
    for reader, is_saved in ((machine(), False), (host, True)):
        events = reader.run(SLOW_LOAD + ONE_KERNEL, **variables).events()
        outer = [it for it in events if it["kind"] in ("frame", "aot") and not it["nested"]]
        assert [(it["seconds"] > 1000, it["saved_seconds"] > 0) for it in outer] == [
            (True, is_saved)
        ]
