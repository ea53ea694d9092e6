from contextlib import closing

import pytest

from compile_cache.protocol.entries import Source
from compile_cache.store_format.records import EntryId
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.events import RedisEventLog
from compile_cache_service.storage.sqlite.events import SqliteEventLog
from tests.service.protocol_client import event, key

MAX_EVENTS = 1100


@pytest.fixture(params=["sqlite", "redis"])
def log(request, tmp_path):
    if request.param == "sqlite":
        resource = log = SqliteEventLog(tmp_path / "events", MAX_EVENTS, 25_000)
    else:
        resource = RedisClient(request.getfixturevalue("redis_url"), str(tmp_path))
        log = RedisEventLog(resource, MAX_EVENTS, 25_000)
    with closing(resource):
        yield log


def logged(job, name=None, rank=0, received_at=1.0):
    return LoggedEvent("ns", Source(job=job, rank=rank), event("miss", name), received_at)


def test_events_are_found_by_job_and_by_key(log):
    events = [logged("A/b*", "x"), logged("A", "x"), logged("a/B*"), logged("")]
    log.append(events)
    assert list(log.of_job(" a/b*\n")) == [events[0], events[2]]
    assert list(log.of_job("")) == events[3:]
    assert list(log.of_key(key("x"))) == events[:2]


def test_old_events_are_forgotten_past_the_limit(log):
    log.append([logged("old", "old"), logged("old")])
    for start in (0, 600):
        log.append([logged("new", "new", start + rank) for rank in range(600)])
    assert [each.source.rank for each in log.of_job("new")] == list(range(100, 1200))
    assert (list(log.of_job("old")), log.keys("", 9)) == ([], [key("new")])


def test_old_events_are_forgotten_by_age_a_page_at_a_time(log):
    log.append([logged("old", "old")] * 1050)
    log.append([logged("new", "new", received_at=3.5)])
    assert [log.forget(before) for before in (1.0, 3.5, 3.5, 3.5)] == [0, 1000, 50, 0]
    assert (list(log.of_job("old")), log.keys("", 9)) == ([], [key("new")])
    assert (log.forget(4), log.forget(4), list(log.of_key(key("new")))) == (1, 0, [])


def test_keys_are_distinct(log):
    keys = [start.ljust(64, "0") for start in ("aa", "ab", "ac", "b")]
    log.append([logged("job", each) for each in keys * 2])
    assert (log.keys("a", 9), log.keys("a", 2), log.keys("c", 2)) == (keys[:3], keys[:2], [])


def test_parts_are_kept_once_and_within_their_limit(log):
    first, second, third = (EntryId(key(name), "ns", "fx") for name in "abc")
    content = bytes(10_000)
    for entry in [first, *[second] * 5, first]:
        log.put_parts({entry: content})
    assert (log.parts(first), log.parts(second)) == (content, content)
    log.put_parts({third: content})
    assert [log.parts(entry) for entry in (first, second, third)] == [content, None, content]
