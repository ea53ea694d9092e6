"""Times the routes behind the dashboard's views, with few events and with a million.

    python -m benchmarks.views [--events N]

The events come through the real route. They tell of a month of small jobs in several namespaces
and torch versions, and of two jobs of 1,024 ranks.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import msgpack, structs

from benchmarks.scale.stack import ADMIN_TOKEN, Cache, Stack
from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Event, Report
from tests.service.protocol_client import Client, key
from tests.support.servers import seaweedfs
from tests.support.waiting import wait_until

TARGET_MS = 300
REPEATS = 7
HOUR, DAY = 3600, 86400
NAMESPACES = ("main", "research", "vision", "speech", "ci")
VERSIONS = ("2.11.0+cu128", "2.13.0+cu130", "2.16.0.dev20261201+cu130")
FUNCTIONS = [f"Model{number}.forward" for number in range(40)]
LARGE_JOB, LARGE_RANKS = "llama-70b", 1024
GRAPHS, KERNELS_PER_GRAPH = 4, 22

VIEWS = {
    "Overview, 1 hour": f"/v1/overview?since={HOUR}",
    "Overview, 1 day": f"/v1/overview?since={DAY}",
    "Overview, 7 days": f"/v1/overview?since={7 * DAY}",
    "Overview, 30 days": f"/v1/overview?since={30 * DAY}",
    "Overview, all time": "/v1/overview",
    "Jobs": "/v1/jobs",
    "Jobs, searched": "/v1/jobs?search=llama",
    "The largest job": f"/v1/job?job={LARGE_JOB}",
    "Why it missed, 1 day": f"/v1/causes?since={DAY}",
    "Why it missed, 30 days": "/v1/causes",
    "Entries": "/v1/entries",
    "/metrics": "/metrics",
}


@dataclass
class Measured:
    # For each view, the median and the slowest, in milliseconds.
    few: dict[str, tuple[float, float]] = field(default_factory=dict)
    many: dict[str, tuple[float, float]] = field(default_factory=dict)
    events: int = 0
    ingest_seconds: float = 0.0


def parts(function: str, batch: int) -> dict[str, str]:
    options = {f"the Inductor option {number}": "False" for number in range(60)}
    return {"the graph": f"#{function}", "the shape of input 0": f"[{batch}, 4096]", **options}


def compiles(function: str, batch: int, outcome: str, at: float, rng: random.Random) -> list[Event]:
    """The events of one function on one rank, sequels included."""
    is_hit = outcome == "hit"
    events = []
    for place, kind in enumerate(["frame", "aot", "fx", *["triton"] * KERNELS_PER_GRAPH]):
        event = Event(
            outcome=outcome if is_hit or place == 0 else "miss",
            kind=kind,
            time=at + place / 10,
            key=key(f"{function} {batch} {place}"),
            function=function if place < 3 else f"triton_poi_fused_{place}",
            nested=is_hit and place > 0,
            seconds=rng.lognormvariate(-3, 1),
            saved_seconds=30 / (place + 1) if is_hit else 0.0,
            bytes=40_000,
        )
        if event.outcome == "miss" and place < 3:
            event.parts = parts(function, batch)
        elif event.outcome in ("bypass", "error"):
            event.reason = f"reason {rng.randrange(5)}"
        events.append(event)
        if not is_hit:
            events.append(structs.replace(event, compile_seconds=5.0, nested=place >= 3, parts={}))
    return events


def job(name: str, ranks: int, at: float, rng: random.Random) -> Iterator[tuple[str, Report]]:
    namespace, version = rng.choice(NAMESPACES), rng.choice(VERSIONS)
    outcomes = rng.choices(["hit", "miss", "bypass", "error"], [85, 10, 4, 1], k=GRAPHS)
    plan = [(rng.choice(FUNCTIONS), 2 ** rng.randrange(8), outcome) for outcome in outcomes]
    for rank in range(ranks):
        is_odd = rank % 100 == 99
        events = [
            event
            for step, (function, batch, outcome) in enumerate(plan)
            for event in (
                compiles(function, rank, "miss", at + 30 * step, rng)
                if is_odd and step == 0
                else compiles(function, batch, outcome, at + 30 * step, rng)
            )
        ]
        yield namespace, Report(Source(name, rank, f"node{rank // 8}", version), events, at)


def history(lookups: int, seed: int) -> Iterator[tuple[str, Report]]:
    rng, now = random.Random(seed), time.time()
    reports = lookups // (GRAPHS * (3 + KERNELS_PER_GRAPH))
    large = min(LARGE_RANKS, reports // 4)
    small = (reports - 2 * large) // 2
    # Half of them in the last week, where the steps are finest.
    ages = [rng.uniform(300, rng.choice([7, 29]) * DAY) for _ in range(small)]
    for number, age in enumerate(sorted(ages, reverse=True)):
        yield from job(f"sweep-{seed}-{number}", 2, now - age, rng)
    for age in (HOUR, 200):
        yield from job(LARGE_JOB, large, now - age, rng)


def ingest(cache: Cache, bodies: list[tuple[str, bytes]]) -> None:
    clients = {name: Client(cache.server.url, name, ADMIN_TOKEN) for name in NAMESPACES}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: clients[each[0]].post("events", each[1], 204), bodies))
    wait_until(lambda: not clients["main"].query("causes", limit=1)["catching_up"])


def time_views(client: Client) -> dict[str, tuple[float, float]]:
    def once(path: str) -> float:
        start = time.perf_counter()
        response = client.request("GET", path)
        assert response.status == 200, response.data
        return 1000 * (time.perf_counter() - start)

    timings = {name: [once(path) for _ in range(REPEATS)] for name, path in VIEWS.items()}
    return {name: (statistics.median(each), max(each)) for name, each in timings.items()}


def measure(cache: Cache, few: list[tuple[str, bytes]], rest: list[tuple[str, bytes]]) -> Measured:
    for namespace in NAMESPACES:
        writer = Client(cache.server.url, namespace, ADMIN_TOKEN)
        for function in FUNCTIONS[:10]:
            writer.store(function, function=function, parts=parts(function, 3))
    client, measured = Client(cache.server.url, token=ADMIN_TOKEN), Measured()
    ingest(cache, few)
    measured.few = time_views(client)
    start = time.perf_counter()
    ingest(cache, rest)
    measured.ingest_seconds = time.perf_counter() - start
    measured.many = time_views(client)
    stats = client.query("stats")
    measured.events = sum(stats[name] for name in ("hits", "misses", "bypasses", "errors"))
    return measured


def markdown(results: dict[str, Measured], few: int) -> str:
    lines = [
        f"| View | Backend | {few:,} events | All events | Slowest | Under {TARGET_MS} ms |",
        "|---|---|--:|--:|--:|---|",
    ]
    for view in VIEWS:
        for backend, measured in results.items():
            (small, _), (median, slowest) = measured.few[view], measured.many[view]
            verdict = "yes" if slowest < TARGET_MS else "**no**"
            times = f"{small:.0f} ms | {median:.0f} ms | {slowest:.0f} ms"
            lines.append(f"| {view} | {backend} | {times} | {verdict} |")
    lines += ["", f"Medians of {REPEATS} requests to one worker."]
    for backend, measured in results.items():
        rate = (measured.events - few) / measured.ingest_seconds
        lines.append(
            f"{backend}: {measured.events:,} events in all, taken at {rate:,.0f} a second."
        )
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000, help="at least 100,000")
    total = parser.parse_args().events
    if total < 100_000:
        parser.error("--events must be at least 100000")
    counts = [total // 100, total - total // 100]
    few, rest = (
        [(namespace, msgpack.encode(report)) for namespace, report in history(count, seed)]
        for seed, count in enumerate(counts)
    )
    retention = ("--max-events", str(total), "--event-ttl", "30d")
    results = {}
    with tempfile.TemporaryDirectory() as folder, seaweedfs(Path(folder, "s3")) as s3:
        stack = Stack(Path(folder), s3)
        with stack.embedded(*retention) as cache:
            results["SQLite"] = measure(cache, few, rest)
        with stack.redis_and_s3(*retention) as cache:
            results["Redis"] = measure(cache, few, rest)
    print(markdown(results, counts[0]))
    slowest = max(each[1] for measured in results.values() for each in measured.many.values())
    return int(slowest >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
