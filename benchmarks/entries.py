"""How long a page of entries takes in a large index, beside a small one.

    python -m benchmarks.entries [ENTRIES]

It times the search and the encoding of its answer, without HTTP.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.report import table
from compile_cache.protocol.inventory import DEFAULT_PAGE_ENTRIES
from compile_cache.store_format.records import Variant
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.inventory import page
from compile_cache_service.cache.admin.sorting import Sorter
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.cache.search import Query
from compile_cache_service.settings import Embedded
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.factory import open_backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.records import PinState, Record
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.service.protocol_client import manifest
from tests.support.servers import redis_server

SMALL, LARGE = 2000, 100_000
GOAL_MS = 300
RUNS = 5
QUERIES = {
    "Everything": Query(),
    "The start of a key": Query(key="ab"),
    "One job of 1,000": Query(job="job-7"),
    "A writer, in a namespace": Query(writer="token-3", namespaces=["team-3"]),
    "A rare part of a function": Query(function="fused_1234"),
    "A common part of a function": Query(function="fused"),
    "Text that nothing has": Query(text="absent"),
    "Pinned": Query(pinned=True),
    "Two common filters that never meet": Query(kind="aot", namespaces=["team-1"]),
}


@contextmanager
def _backend(folder: Path, index: str) -> Iterator[Backend]:
    with open_backend(Embedded(data_dir=folder), 1) as backend:
        if index == "SQLite":
            yield backend
        else:
            with redis_server(folder / "redis") as url, closing(RedisClient(url, "bench")) as redis:
                yield replace(backend, index=RedisIndex(redis))


def _record(number: int) -> Record:
    kind = ("aot", "fx", "triton", "triton", "cpp")[number % 5]
    labels = {"job": f"job-{number % 1000}", "function": f"triton_fused_{number % 20_000}"}
    stored = manifest(str(number), b"%d" % number, kind, **labels)
    variant = Variant(f"team-{number % 10}", stored, float(number), f"token-{number % 20}")
    return Record(variant.entry_id, (variant,), pin=None if number % 997 else PinState(1.0, True))


def _fill(backend: Backend, numbers: range) -> None:
    lease = Lease(["benchmark"], "benchmark", 3600)
    backend.index.acquire(lease)
    for records in batched(map(_record, numbers), BATCH):
        backend.index.put([Change(Record(record.id), record) for record in records], lease)
    backend.index.mark_complete(lease)


def _pages(backend: Backend) -> dict[str, Callable[[], object]]:
    size, sorter, common = DEFAULT_PAGE_ENTRIES, Sorter(), Query(function="fused")
    pages: dict[str, Callable[[], object]] = {
        title: partial(page, backend, query, "", size) for title, query in QUERIES.items()
    }
    return pages | {
        "Everything, with its total": partial(sorter.page, backend, Query(), "-stored", 0, size),
        **{
            f"Everything, by {order}": partial(sorter.page, backend, Query(), order, 0, size)
            for order in ("name", "-size", "-hits", "-used")
        },
        "A search that finds all, sorted": partial(sorter.page, backend, common, "name", 0, size),
        "Its next page": partial(sorter.page, backend, common, "name", size, size),
    }


def _milliseconds(answer: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        msgspec.json.encode(answer())
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main(entries: int) -> None:
    rows = []
    for index in ("Redis", "SQLite"):
        with tempfile.TemporaryDirectory() as folder, _backend(Path(folder), index) as backend:
            _fill(backend, range(SMALL))
            small = list(map(_milliseconds, _pages(backend).values()))
            _fill(backend, range(SMALL, entries))
            for (title, answer), baseline in zip(_pages(backend).items(), small, strict=True):
                took = _milliseconds(answer)
                verdict = "met" if took < GOAL_MS else "**not met**"
                rows.append([title, index, f"{baseline:.0f} ms", f"{took:.0f} ms", verdict])
    sizes = [f"{SMALL:,} entries", f"{entries:,} entries"]
    print(table(["A page of", "Index", *sizes, f"Under {GOAL_MS} ms"], rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else LARGE)
