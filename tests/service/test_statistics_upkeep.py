"""Statistics on several replicas, through the loss of Redis, and as they age."""

import io
import itertools
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
import redis
from msgspec import msgpack

from benchmarks.proxy import counting_proxy
from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Report
from compile_cache_service.cache.scope import Scope
from compile_cache_service.reports import counters, ingest, overview, runs, settled, snapshots
from compile_cache_service.reports.causes import ranking
from compile_cache_service.settings import Bucket, Embedded, RedisAndS3, Retention
from compile_cache_service.storage.factory import open_backend
from tests.service.protocol_client import Client, event
from tests.service.reporting import costing, metric, report, samples, view
from tests.support.servers import S3, Server, redis_server
from tests.support.waiting import wait_until

HOUR, DAY = 3600, 86400


@pytest.fixture
def own_redis(tmp_path):
    with redis_server(tmp_path / "redis") as url, closing(redis.Redis.from_url(url)) as db:
        yield url, db


@pytest.fixture
def backend(own_redis, s3, credentials):
    bucket = Bucket(name=s3.bucket, prefix=f"{uuid.uuid4().hex}/", endpoint_url=s3.endpoint_url)
    storage = RedisAndS3(redis_url=own_redis[0], bucket=bucket, hot_tier_bytes=0)
    with open_backend(storage, 100) as backend:
        yield backend


def record(backend, *events, job="train"):
    ingest.record(backend, "default", Report(Source(job=job), list(events)), DAY)


def hit(age=0):
    return event("hit", "a", time=time.time() - age, saved_seconds=1.5, seconds=0.02)


def restore(backend):
    while True:
        with ThreadPoolExecutor(3) as replicas:
            list(replicas.map(snapshots.restore, [backend] * 3, [lambda: False] * 3))
        if snapshots.is_restored(backend.events.tables):
            return


def hits(backend):
    found = [overview.stats(backend, Scope(), since, Retention()) for since in (DAY, 9 * DAY, None)]
    assert all(each.saved_seconds == 1.5 * each.hits for each in found)
    return [each.hits for each in found]


def test_hours_outlive_redis_any_number_of_times(backend, own_redis):
    for generation in (1, 2, 3):
        for _ in range(2):
            record(backend, hit(2 * HOUR), hit(3 * DAY), hit(20 * DAY))
            snapshots.save(backend)
        before = overview.stats(backend, Scope(), None, Retention())
        record(backend, hit())  # not archived yet
        own_redis[1].flushall()
        restore(backend)
        restore(backend)
        assert hits(backend) == [2 * generation, 4 * generation, 6 * generation]
        assert overview.stats(backend, Scope(), None, Retention()) == before


def test_a_redis_that_goes_back_in_time_gets_only_what_it_lacks(backend, own_redis):
    db, first = own_redis[1], hit(2 * HOUR)
    record(backend, first)
    snapshots.save(backend)
    snapshot = {name: db.dump(name) for name in db.keys("*:tables:*")}
    record(backend, first, first)
    snapshots.save(backend)
    assert len(list(backend.store.names(snapshots.FOLDER))) == 1
    db.flushall()
    for name, content in snapshot.items():
        db.restore(name, 0, content)
    record(backend, hit())
    restore(backend)
    assert hits(backend) == [4, 4, 4]


def test_an_older_copy_adds_nothing_and_a_damaged_one_is_passed_over(backend, own_redis):
    first = hit(2 * HOUR)
    record(backend, first)
    snapshots.save(backend)
    [name] = backend.store.names(snapshots.FOLDER)
    [older] = backend.store.read_many([name])
    record(backend, first)
    snapshots.save(backend)
    backend.store.put(name, io.BytesIO(older))
    backend.store.put(f"{snapshots.FOLDER}{0:012d}/abc-9", io.BytesIO(b"\xc1"))
    own_redis[1].flushall()
    restore(backend)
    assert hits(backend) == [2, 2, 2]


def write_old_hours(backend, ages):
    """As two earlier lives of Redis would have left them."""
    row = counters.new_row()
    row[counters.COLUMN["hits"]] = row[counters.CHANGES] = 1
    for age, generation in itertools.product(ages, "ab"):
        hour = int(time.time() - age) // HOUR * HOUR
        rows = [((namespace, "fx", "2.13.0"), row) for namespace in ("default", generation)]
        content = msgpack.encode({"saved_at": hour + 1.0, "rows": rows})
        backend.store.put(f"{snapshots.FOLDER}{hour:012d}/{generation}-2", io.BytesIO(content))


def charts(backend):
    ranges = (30 * DAY, 90 * DAY, 1000 * DAY, None)
    return [overview.overview(backend, Scope(), since, Retention()) for since in ranges]


OLD = [days * DAY + hours * HOUR for days in (3, 34, 38, 60, 200, 201, 2000) for hours in (0, 5)]


def test_old_hours_are_restored_without_their_records(backend, own_redis):
    edge = time.time() - settled.horizon(time.time()) - HOUR / 2
    write_old_hours(backend, [*OLD, edge - HOUR, edge, edge + HOUR])
    restore(backend)
    hour_by_hour = charts(backend)
    assert [each.hits for each in hour_by_hour] == [8, 44, 60, 68]
    recent = snapshots.FOLDER + f"{int(time.time() - 40 * DAY):012d}"
    backend.store.delete([name for name in backend.store.names(snapshots.FOLDER) if name < recent])
    for _ in range(2):
        own_redis[1].flushall()
        restore(backend)
        restore(backend)
        assert charts(backend) == hour_by_hour


def test_hours_settle_day_by_day_and_none_counts_twice(backend, own_redis, monkeypatch):
    db, horizon = own_redis[1], settled.horizon
    write_old_hours(backend, OLD[-4:])
    for days_ago in (100, 50, 0):
        monkeypatch.setattr(settled, "horizon", lambda now, it=days_ago: horizon(now - it * DAY))
        restore(backend)
        if days_ago == 100:
            snapshot = {name: db.dump(name) for name in db.keys("*:tables:*")}
            write_old_hours(backend, OLD[:8])
    whole = charts(backend)
    assert whole[-1].hits == 48

    db.flushall()
    for name, content in snapshot.items():
        db.restore(name, 0, content)
    restore(backend)
    assert charts(backend) == whole
    for damage in (False, True):
        if damage:
            backend.store.put("v1/copies/statistics-settled", io.BytesIO(b"damaged"))
        db.flushall()
        restore(backend)
        assert charts(backend) == whole


def test_replicas_agree_before_and_after_the_loss_of_redis(s3, own_redis, tmp_path):
    args = s3.serve_args(own_redis[0])
    with Server(tmp_path / "a", *args) as a, Server(tmp_path / "b", *args) as b:
        clients = [Client(a.url), Client(b.url)]

        def rank(number):
            events = [hit(), *costing(event("miss", "b"), 2)]
            report(clients[number % 2], *events, rank=number, started=time.time())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(rank, range(16)))
        answers = [[view(c, route) for route in ("stats", "jobs", "causes")] for c in clients]
        assert answers[0][:2] == answers[1][:2]
        stats, jobs, _ = answers[0]
        assert (stats["hits"], [job["rank_count"] for job in jobs["jobs"]]) == (16, [16])
        assert [(each[2]["events"], each[2]["compile_seconds"]) for each in answers] == [
            (16, 32)
        ] * 2
        assert [metric(samples(each), "lookups_total") for each in clients] == [32, 32]

        a.stop()  # which archives
        own_redis[1].flushall()
        wait_until(lambda: clients[1].request("GET", "/v1/stats").status == 200)
        assert view(clients[1], "stats") == stats
        report(clients[1], *costing(event("miss", "c"), 1))
        for since in (600, DAY):
            gone, new = view(clients[1], "causes", since=since)["causes"]
            assert (gone["events"], gone["compile_seconds"], new["events"]) == (16, 32, 1)
            assert "the details were lost" in gone["reasons"][0]
        assert "Traceback" not in a.output() + b.output()

        report(clients[1], *costing(event("miss", "probe", kind="isa"), 7))
        b.stop()
        own_redis[1].flushall()
        b.start()
        wait_until(lambda: Client(b.url).request("GET", "/v1/stats").status == 200)
        assert view(Client(b.url), "causes")["compile_seconds"] == 32 + 1 + 7


@contextmanager
def link_to(port):
    """Yields a port that leads there. At the end, its open connections are cut too."""
    connections = []
    with counting_proxy(port) as proxy:
        proxy.verify_request = lambda connection, _: connections.append(connection) is None
        yield proxy.port
    for connection in connections:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def test_the_overview_and_metrics_say_what_is_down(s3, tmp_path):
    with ExitStack() as running_redis, ExitStack() as running_s3:
        url = running_redis.enter_context(redis_server(tmp_path / "redis"))
        port = running_s3.enter_context(link_to(int(s3.endpoint_url.rpartition(":")[2])))
        args = S3(f"http://127.0.0.1:{port}", s3.bucket).serve_args(url)
        with Server(tmp_path, *args) as server:
            client = Client(server.url)
            report(client, hit())

            def state():
                answer, found = client.query("overview"), samples(client)
                down = [each["name"] for each in answer["health"] if each["detail"]]
                up = [metric(found, "storage_up", role=role) for role in ("index", "store")]
                return down, up, answer["available"], answer["hits"], metric(found, "lookups_total")

            wait_until(lambda: state() == ([], [1, 1], True, 1, 1))
            running_s3.close()
            wait_until(lambda: state() == (["S3"], [1, 0], True, 1, 1))
            running_redis.close()
            wait_until(lambda: state() == (["Redis", "S3"], [0, 0], False, 0, 0))
    assert "Traceback" not in server.output()


def test_events_jobs_and_causes_age_and_the_sums_stay(new_storage_args, tmp_path):
    with Server(tmp_path, *new_storage_args(), "--event-ttl", "1s") as server:
        client = Client(server.url)
        report(client, event("bypass", time=time.time() - 120))
        for route in ("explain", "job"):
            path = f"/v1/{route}?job=train"
            wait_until(lambda path=path: client.request("GET", path).status == 404)
        assert (view(client, "jobs")["total"], view(client, "causes")["total"]) == (0, 0)
        assert view(client, "stats")["bypasses"] == 1


def test_runs_and_the_queue_of_misses_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MAX_RUNS", 2)
    monkeypatch.setattr(ranking, "MAX_QUEUED", 2)
    with open_backend(Embedded(data_dir=tmp_path), 100) as backend:
        tables = backend.events.tables
        for age, job in enumerate("abc"):
            record(backend, event("miss", job, time=time.time() - 100 * age), job=job)
        runs.prune(tables, before=0)
        ranks = [runs.Run("default", job, 1).table("ranks").name for job in "abc"]
        assert tables.sizes([runs.RUNS.name, *ranks]) == [2, 1, 1, 0]
        ranking.explain_queued(backend, None, DAY)
        [cause] = ranking.ranked(backend, Scope(), DAY, slice(None)).causes
        assert (cause.cause, cause.events) == ("unknown", 3)
