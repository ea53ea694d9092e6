"""One process compiles and the others take its result, whatever becomes of the first."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from compile_cache.core import lease_renewer
from compile_cache.core.leases import LeaseOptions
from compile_cache.errors import Bypass
from tests.fleet.support import proxy_to
from tests.support.servers import clean_environment
from tests.support.waiting import wait_until

HOLDER = """
import os, sys
from tests.fleet.support import Job

Job(os.environ).claim("graph")
print("compiling", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def waiting(job, admin):
    """Starts jobs that want the graph, and returns once each is waiting for it."""

    def start(count=1, **variables):
        with ThreadPoolExecutor() as starters:
            return list(starters.map(lambda _: start_one(variables), range(count)))

    def start_one(variables):
        proxy = stack.enter_context(proxy_to(admin.url))
        waiter = job(URL=proxy.url, **variables)
        waiter.proxy = proxy
        waiter.outcome = pool.submit(waiter.claim, "graph")
        wait_until(lambda: proxy.seen["leases/claim"] >= 2)
        waiters.append(waiter)
        return waiter

    waiters = []
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        yield start
        for each in waiters:
            each.end()


def test_waiters_get_the_graph_with_its_kernels_and_report_the_wait(job, waiting, admin):
    holder = job()
    lookup, _ = holder.claim("graph")
    waiters = waiting(2) + waiting(MODE="read-only")
    holder.store(lookup, needs=[holder.compile("kernel", kind="cpp")])
    for waiter in waiters:
        assert waiter.outcome.result()[1] == "graph"
        assert waiter.get("kernel", "cpp") == "kernel"
        assert (waiter.end(), waiter.proxy.seen["lookup"]) == ({"hits": 2}, 2)
        event = waiter.session.stats().events[0]
        assert 0 < event.waited_seconds <= event.seconds
        assert "; waited " in waiter.session.stats().summary()
    assert holder.end() == {"misses": 2, "stores": 2}


def test_a_lease_is_renewed_for_as_long_as_the_compile_takes(job, waiting, proxy):
    holder = job(URL=proxy.url)
    lookup, _ = holder.claim("graph")
    [waiter] = waiting()
    wait_until(lambda: proxy.seen["leases/renew"] >= 5)  # longer than a lease lasts
    holder.store(lookup)
    assert waiter.outcome.result()[1] == "graph"


def test_when_the_holder_is_killed_one_waiter_takes_over(job, waiting, admin):
    environment = clean_environment(**job.environment())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=environment, **pipes) as holder:
        assert holder.stdout.readline() == b"compiling\n"
        waiters = waiting(3)
        holder.kill()
    wait_until(lambda: any(waiter.outcome.done() for waiter in waiters))
    [heir] = [waiter for waiter in waiters if waiter.outcome.done()]
    heir.store(heir.outcome.result()[0])
    others = [waiter for waiter in waiters if waiter is not heir]
    assert [waiter.outcome.result()[1] for waiter in others] == ["graph"] * 2
    assert [each.end() for each in (heir, *others)] == [
        {"misses": 1, "stores": 1},
        {"hits": 1},
        {"hits": 1},
    ]
    assert admin.stats()["entries"] == 1


@pytest.mark.parametrize("how", ["fails", "bypasses", "exits", "vanishes", "is refused", "stalls"])
def test_a_holder_that_will_not_publish_frees_all_at_once(job, waiting, proxy, how, monkeypatch):
    is_compiling = [True]
    holder = job(URL=proxy.url)
    lookup, _ = holder.claim("graph", LeaseOptions(1000, lambda: is_compiling[0]))
    waiters = waiting(2)
    if how == "fails":
        lookup.release()
    elif how == "bypasses":
        lookup.store_failed(Bypass("it does not pickle", ""))
    elif how == "exits":
        holder.end()
    elif how == "vanishes":
        is_compiling[0] = False
    else:
        monkeypatch.setattr(lease_renewer, "_STALLED_SECONDS", 0.0 if how == "stalls" else 1000.0)
        proxy.rules["publish"] = lambda request: (503 if how == "stalls" else 507, {}, b"")
        holder.store(lookup)
    # Had one of them been given the lease, the other would still be waiting.
    assert [waiter.outcome.result(120)[1] for waiter in waiters] == [None, None]
    assert [waiter.end() for waiter in waiters] == [{"misses": 1}] * 2


@pytest.mark.parametrize(("max_wait", "spared"), [("300ms", 1000), ("1000", 0.3)])
def test_one_allowance_bounds_all_waits(job, max_wait, spared):
    holder = job()
    for name in "ab":
        holder.claim(name)
    impatient = job(MAX_WAIT=max_wait)
    lookups = [impatient.claim(name, LeaseOptions(spared))[0] for name in "ab"]
    assert [bool(lookup.waited_seconds) for lookup in lookups] == [True, False]
    assert impatient.end() == {"misses": 2}


@pytest.mark.parametrize("variables", [{"MODE": "read-only"}, {"MODE": "verify"}, {"MAX_WAIT": 0}])
def test_some_jobs_hold_no_lease(job, variables):
    job(**variables).claim("graph")
    assert job(MAX_WAIT=1).claim("graph")[0].waited_seconds == 0


def test_namespaces_do_not_wait_for_each_other(job, admin):
    job(NAMESPACE=f"other-{admin.namespace}").claim("graph")
    assert job(MAX_WAIT=1).claim("graph")[0].waited_seconds == 0


def test_ranks_with_other_shapes_wait_once_and_then_compile_side_by_side(job, waiting):
    holder = job()
    lookup, _ = holder.claim("graph")
    waiters = waiting(3)
    holder.store(lookup, dependencies={"something that only the holder has": {}})
    assert [waiter.outcome.result(120)[1] for waiter in waiters] == [None] * 3


@pytest.mark.parametrize("fault", ["fails", "falls silent"])
def test_a_wait_ends_when_the_server_does(job, waiting, fault):
    job().claim("graph")
    [waiter] = waiting()
    go_on = threading.Event()
    if fault == "fails":
        waiter.proxy.rules["leases/claim"] = lambda request: (503, {}, b"")
    else:
        waiter.proxy.rules["leases/claim"] = lambda request: go_on.wait(120) and None
        object.__setattr__(waiter.session.settings, "timeout", 0.2)
    assert waiter.outcome.result(120)[1] is None
    go_on.set()
