"""What a job's last run used arrives in one stream, and changes nothing but the waiting."""

import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from compile_cache.core import catalog, prefetch, usage
from compile_cache.errors import Bypass
from compile_cache.protocol.usage import Recall, Recalled, Usage
from compile_cache.store_format.usage import MAX_REFS, MAX_USAGES, merged
from tests.fleet.support import Job
from tests.service.protocol_client import ref
from tests.support.servers import clean_environment
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def answers_never_age(monkeypatch):
    """Or a loaded machine would ask again."""
    monkeypatch.setattr(catalog, "_RECENT_SECONDS", math.inf)


def recorded(admin, job):
    """Ends the job, and waits until the server has its usage under each of its names."""
    counts = job.end()

    def has(name):
        answer = msgpack.decode(admin.post("usage/recall", Recall([name])).data, type=Recalled)
        return any(each.id == job.session.catalog.usage._id for each in answer.usages)

    wait_until(lambda: all(map(has, job.session.prefetch.identity.names)))
    return counts


def run_model(job, model, count=5):
    for index in range(count):
        job.compile(f"{model} {index}")
    return job


def test_fifty_frames_with_their_graphs_and_misses_take_one_lookup(job, admin, proxy):
    first = job()
    for index in range(50):
        graph = first.compile(f"graph {index}", needs=[first.compile(f"cpp {index}", kind="cpp")])
        first.compile(f"frame {index}", kind="frame", needs=[graph])
        first.get(f"never stored {index}")
    assert recorded(admin, first) == {"misses": 200, "stores": 150}

    fresh = job(URL=proxy.url)
    for index in range(50):
        for kind, name in (("frame", "frame"), ("fx", "graph"), ("cpp", "cpp")):
            assert fresh.get(f"{name} {index}", kind) == f"{name} {index}"
        fresh.get(f"never stored {index}")
    assert fresh.get("graph 0") == "graph 0"
    assert fresh.end() == {"hits": 150, "local_hits": 1, "misses": 50}
    del proxy.seen["events"]
    assert proxy.seen == {"usage/recall": 1, "lookup": 1}
    stats = admin.stats()
    assert (stats["entries"], stats["hits"], stats["misses"]) == (150, 150, 250)


def test_a_lookup_waits_for_the_prefetch_and_does_not_repeat_it(job, admin, proxy):
    recorded(admin, run_model(job(), "a"))
    asked, go_on = threading.Event(), threading.Event()
    proxy.rules["lookup"] = lambda request: asked.set() or (go_on.wait(120) and None)
    fresh = job(URL=proxy.url)
    with ThreadPoolExecutor() as pool:
        got = pool.submit(fresh.get, "a 3")
        wait_until(lambda: asked.is_set() and fresh.session.catalog.usage.used)
        go_on.set()
        assert got.result() == "a 3"
    assert (proxy.seen["lookup"], proxy.seen["blobs"]) == (1, 0)


def test_models_that_share_a_name_neither_thrash_nor_fetch_each_other(job, admin, proxy):
    for model in "abc":
        recorded(admin, run_model(job(JOB="shared"), model))
    for model, lookups in (("c", 1), ("a", 2), ("b", 2), ("a", 2)):
        proxy.seen.clear()
        fresh = run_model(job(JOB="shared", URL=proxy.url), model)
        assert fresh.end() == {"hits": 5}
        assert (proxy.seen["lookup"], proxy.seen["usage/remember"]) == (lookups, 0)
        assert len(fresh.session.prefetch.fetcher.responses) == 5 * lookups


def test_each_rank_guesses_its_own_usage_whatever_the_schedulers_id(job, admin, proxy):
    def start(rank, slurm_id, **variables):
        environment = job.environment(**variables) | {"RANK": str(rank), "SLURM_JOB_ID": slurm_id}
        return Job(environment)

    for rank in range(3):
        recorded(admin, run_model(start(rank, "17"), f"stage {rank}"))
    assert run_model(start(1, "18", URL=proxy.url), "stage 1").end() == {"hits": 5}
    assert proxy.seen["lookup"] == 1


def test_what_was_prefetched_and_not_used_is_no_local_hit_later(job, admin):
    recorded(admin, run_model(job(), "a"))
    assert run_model(job("one"), "a", 3).end() == {"hits": 3}
    assert run_model(job("one"), "a").end() == {"local_hits": 3, "hits": 2}


def test_a_prefetched_answer_carries_a_purge(job, admin, proxy):
    recorded(admin, run_model(job("holder"), "a"))
    admin.purge(kind="fx")
    assert run_model(job("holder", URL=proxy.url), "a").end() == {"misses": 5, "stores": 5}
    assert proxy.seen["lookup"] == 1


@pytest.fixture
def outdated(job, admin, proxy):
    """A job that was told that three keys are absent, which they no longer are."""
    first = job()
    for index in range(3):
        first.get(f"a {index}")
    recorded(admin, first)
    late = job(URL=proxy.url)
    wait_until(lambda: len(late.session.prefetch.fetcher.responses) == 3)
    run_model(job(), "a", 3).end()
    return late


def test_an_outdated_absence_does_not_defeat_a_lease(outdated):
    assert outdated.claim("a 0")[1] == "a 0"


def test_old_absences_are_asked_about_again_together(outdated, proxy, monkeypatch):
    monkeypatch.setattr(catalog, "_RECENT_SECONDS", 200.0)
    for response in outdated.session.prefetch.fetcher.responses.values():
        response.asked_at -= 201
    assert run_model(outdated, "a", 3).end() == {"hits": 3}
    assert proxy.seen["lookup"] == 2


def test_nobody_waits_for_what_could_not_be_stored_last_time(job, admin, proxy):
    first = job()
    first.claim("odd")[0].store_failed(Bypass("it does not pickle", ""))
    recorded(admin, first)
    job(URL=proxy.url).claim("odd")
    assert proxy.seen["leases/claim"] == 0


def test_a_job_that_never_exits_leaves_its_usage(job, proxy, monkeypatch):
    monkeypatch.setattr(usage, "_QUIET_SECONDS", 0.0)
    job(URL=proxy.url).compile("a")
    wait_until(lambda: proxy.seen["usage/remember"])


def test_a_reader_leaves_no_usage(job, proxy):
    assert run_model(job(URL=proxy.url, MODE="read-only"), "a").end() == {"misses": 5}
    assert set(proxy.seen) == {"usage/recall", "lookup", "events"}


def test_a_failed_prefetch_is_not_a_failed_lookup(job, admin, proxy, warnings):
    recorded(admin, run_model(job(), "a"))
    proxy.rules["usage/recall"] = proxy.rules["usage/remember"] = lambda request: (404, {}, b"")
    assert run_model(job(URL=proxy.url), "a").end() == {"hits": 5}
    assert warnings() == []


def test_usages_that_are_slow_to_come_cost_no_hit(job, proxy, monkeypatch):
    run_model(job(), "a").end()
    monkeypatch.setattr(prefetch, "_SHARE_FOR_RECALL", 0.001)
    go_on = threading.Event()
    proxy.rules["usage/recall"] = lambda request: go_on.wait(120) and None
    assert run_model(job(URL=proxy.url), "a").end() == {"hits": 5}
    go_on.set()


def test_a_silent_server_is_given_one_allowance_in_all(job, admin, proxy):
    recorded(admin, run_model(job(), "a"))
    asked, go_on = [], threading.Event()
    proxy.rules["lookup"] = lambda request: asked.append(1) or (go_on.wait(120) and None)
    stuck = job(URL=proxy.url, TIMEOUT=0.3)
    wait_until(lambda: asked)
    assert (run_model(stuck, "a").session.stats().timeouts, len(asked)) == (5, 1)
    go_on.set()


WAIT_FOR_THREADS = """
import threading
for thread in threading.enumerate():
    if thread.name == "compile-cache-prefetch":
        thread.join()
"""


def test_it_starts_with_the_import_of_torch_and_in_no_other_process(job, proxy):
    def run(program):
        environment = clean_environment(**job.environment(URL=proxy.url))
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)

    run("import sys; assert not {'urllib3', 'msgspec'} & set(sys.modules)" + WAIT_FOR_THREADS)
    assert proxy.seen == {}
    run("import torch" + WAIT_FOR_THREADS)
    assert proxy.seen == {"usage/recall": 1}


FORKING = """
import os
from compile_cache.core import connection
from tests.fleet.support import Job

connection.open_early()
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
assert Job(os.environ).get("a 0") == "a 0"
"""


def test_a_child_forked_during_the_prefetch_does_not_wait_for_it(job, proxy):
    run_model(job(), "a", 1).end()
    environment = clean_environment(**job.environment(URL=proxy.url))
    subprocess.run([sys.executable, "-c", FORKING], env=environment, check=True)


REFS = [ref(str(number)) for number in range(1000)]
USAGES = st.builds(
    lambda process, start, count: Usage(
        id=str(process), script="", arguments="", rank=0, refs=REFS[start : start + count]
    ),
    st.integers(0, 60),
    st.integers(0, 60),
    st.sampled_from([1, 5, 900]),
)


@given(st.lists(USAGES, max_size=50))
def test_a_names_usages_stay_bounded_and_hold_the_latest(written):
    usages = []
    for new in written:
        usages = merged(usages, new)
        assert new.refs in [each.refs for each in usages]
        assert merged(usages, new) == usages
    assert len({each.id for each in usages}) == len(usages) <= MAX_USAGES
    assert sum(len(each.refs) for each in usages) <= MAX_REFS
