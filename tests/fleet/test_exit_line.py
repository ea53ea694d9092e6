"""The exit line's reason for a key that missed, which only an earlier run's entry can give."""

import threading

import pytest

from compile_cache.core.lookup import Lookup
from compile_cache.protocol.usage import Recall
from tests.support.waiting import wait_until

UNKNOWN = "it is new or has changed; see `cachectl jobs`"


def reason_after(job, *shapes, function="Net.forward", code="", **variables):
    run = job(**variables)
    for shape in shapes:
        lookup = Lookup(run.session, "frame", function)
        lookup.set_key(lambda: {"the function": function, "the code": code, "x": shape})  # noqa: B023
        with lookup.cost.span():
            if run.load(lookup) is None:
                run.store(lookup)
    assert not run.end().keys() & {"errors", "timeouts"}
    if run.session.may_write:  # a server stores a usage only after it has answered
        recall, used = Recall(run.session.prefetch.identity.names), run.session.catalog.usage.used
        wait_until(lambda: any(it.refs == [*used] for it in run.session.backend.recall(recall)))
    return run.session.stats().not_served.removeprefix(f"{function} was compiled (miss: ")[:-1]


@pytest.mark.parametrize("place", ["server", "folder", "both"])
def test_it_names_the_change_from_the_key_that_is_no_longer_used(job, admin, tmp_path, place):
    url = {"server": admin.url, "folder": tmp_path, "both": f"{tmp_path},{admin.url}"}[place]
    assert reason_after(job, "[8]", "[2]", URL=url) == UNKNOWN
    assert reason_after(job, "[8]", "[3]", URL=url) == "x is [3], was [2]"
    assert reason_after(job, "[8]", "[3]", URL=url) == ""


def test_the_nearest_of_the_earlier_runs_is_compared_and_not_the_latest(job):
    reason_after(job, "[8]", code="relu")
    assert reason_after(job, "[8]", code="tanh") == "the code is tanh, was relu"
    assert reason_after(job, "[20]", code="relu") == "x is [20], was [8]"


def test_neither_another_function_nor_a_key_still_in_use_is_compared(job):
    reason_after(job, "[8]")
    assert reason_after(job, "[8]", "[2]", MODE="read-only") == UNKNOWN
    assert reason_after(job, "[2]", function="loss") == UNKNOWN


def test_a_purged_entry_is_not_called_a_change(job, admin):
    reason_after(job, "[8]")
    admin.purge(namespace=admin.namespace)
    expected = "an earlier run had this key, but its entry is not in the cache"
    assert reason_after(job, "[8]") == expected


@pytest.mark.parametrize("answer", [None, (500, {}, b""), (200, {}, b"<html>")])
def test_a_server_that_cannot_say_costs_only_the_reason(job, proxy, warnings, answer):
    has_ended, asked = threading.Event(), []

    def rule(request):
        asked.append(request.path)
        return answer or (has_ended.wait() and None)

    proxy.rules["entries"] = rule
    reason_after(job, "[8]", URL=proxy.url)
    assert reason_after(job, "[2]", URL=proxy.url) == UNKNOWN
    has_ended.set()
    assert (len(asked), warnings()) == (1, [])


def test_a_place_that_fails_does_not_cost_the_reason_that_the_next_one_knows(job, proxy, tmp_path):
    reason_after(job, "[8]", URL=tmp_path)
    proxy.rules["entries"] = lambda request: (500, {}, b"")
    assert reason_after(job, "[2]", URL=f"{proxy.url},{tmp_path}") == "x is [2], was [8]"
    assert proxy.seen["entries"] == 1
