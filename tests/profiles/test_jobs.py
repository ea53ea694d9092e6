import json

import pytest

from tests.profiles.jobs import DOUBLE, graphs, job
from tests.support.machines import NO_SERVER, ROOT

pytestmark = pytest.mark.without_frames


def test_a_fresh_machine_compiles_one_graph_and_builds_nothing(machine):
    program = f"""
        import runpy, sys
        sys.path.insert(0, {str(ROOT / "benchmarks/workloads")!r})
        torch.compiler.config.job_id = "train"
        runpy.run_module("first_step", run_name="__main__", alter_sys=True)
        report()
    """
    runs = [machine().run(program, "mlp", "--lengths", "64,96,128") for _ in range(2)]
    cold, warm = (json.loads(run.stdout.splitlines()[-2]) for run in runs)
    assert runs[0].outcomes("aot") == {"aot miss": 2}
    assert warm["losses"] == pytest.approx(cold["losses"], rel=1e-5)
    assert runs[1].outcomes("profile", "aot", "fx") == {"profile hit": 1, "aot hit": 1, "fx hit": 2}
    assert {event["outcome"] for event in runs[1].events()} == {"hit"}


def test_attempts_merge_and_one_that_learns_nothing_writes_nothing(machine, own_server):
    runs = [machine().run(job(DOUBLE), *lengths) for lengths in ([4], [5, 6], [7])]
    assert [graphs(run) for run in runs] == [["static"], ["dynamic"], ["dynamic"]]
    assert [run.outcomes() for run in runs] == [{"profile miss": 1}, *[{"profile hit": 1}] * 2]
    assert runs[2].report["stats"]["round_trips"] <= 4  # the lookup, and maybe its event
    assert own_server.stats()["variants"] == 2


def test_other_jobs_and_those_without_an_id_are_not_steered(machine):
    machine().run(job(DOUBLE), 4, 5)
    for job_id, outcomes in (("other", {"profile miss": 1}), (None, {})):
        run = machine().run(job(DOUBLE, job_id), 4)
        assert (graphs(run), run.outcomes()) == (["static"], outcomes)


def test_a_reset_reaches_machines_that_hold_a_copy(machine, shared_server):
    writer, reader = machine(), machine()
    writer.run(job(DOUBLE), 4, 5)
    assert graphs(reader.run(job(DOUBLE), 4)) == ["dynamic"]
    assert shared_server.cachectl("profile", "reset", "train", "--tag", machine.job).returncode == 0
    assert [graphs(each.run(job(DOUBLE), 4)) for each in (writer, reader)] == [["static"]] * 2


def test_without_the_server_a_machine_has_its_own_profile(machine):
    alone = machine()
    first, second = (alone.run(job(DOUBLE), 4, 5, COMPILE_CACHE_URL=NO_SERVER) for _ in range(2))
    assert (graphs(first), first.outcomes()) == (["static", "dynamic"], {"profile error": 1})
    assert (graphs(second), second.outcomes()) == (["dynamic"], {"profile local hit": 1})
    assert len(first.warnings) == 1


def test_a_read_only_job_leaves_the_profile_alone(machine):
    assert graphs(machine().run(job(DOUBLE), 4, 5, COMPILE_CACHE_MODE="read-only"))[1] == "dynamic"
    assert machine().run(job(DOUBLE), 4).outcomes() == {"profile miss": 1}


def test_a_job_that_is_killed_has_saved_its_profile(machine):
    killed = """
import os, time, compile_cache
while not compile_cache.stats().stores:
    time.sleep(0.01)
os._exit(9)
"""
    assert machine().run(job(DOUBLE + killed), 4).status == 9
    assert graphs(machine().run(job(DOUBLE), 5)) == ["dynamic"]


def test_functions_that_look_alike_keep_their_own_shapes(machine):
    program = job("""
        one = torch.compile(lambda x: x * 2, backend=counting)
        two = torch.compile(lambda x: x * 2, backend=counting)
        one(torch.ones(4)), two(torch.ones(5))
    """)
    assert [graphs(machine().run(program)) for _ in range(2)] == [["static", "static"]] * 2


def test_numbers_of_any_kind_can_be_in_a_profile(machine):
    program = job("""
        @torch.compile(backend=counting)
        def shift(x, step, huge, odd):
            return x + step if huge > 0 and odd != 0 else x

        for step in sys.argv[1:]:
            assert shift(torch.zeros(2), int(step), 2**80, float("nan"))[0] == int(step)
    """)
    runs = [machine().run(program, 3, 4, 5) for _ in range(2)]
    assert [graphs(run) for run in runs] == [["static", "dynamic"], ["dynamic"]]
    assert [run.warnings for run in runs] == [[], []]
