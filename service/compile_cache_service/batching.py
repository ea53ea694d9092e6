"""Splits work into batches, and spreads it over threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def in_parallel(threads: Executor, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The caller does what no thread has begun, so it gets on even if others hold every thread."""
    futures = [threads.submit(work, item) for item in items[1:]]
    try:
        return [work(item) for item in items[:1]] + [
            work(item) if future.cancel() else future.result()
            for item, future in zip(items[1:], futures, strict=True)
        ]
    finally:
        for future in futures:
            future.cancel()


def read_ahead(batches: Iterator[list[T]]) -> Iterator[list[T]]:
    """Fetches the next batch while the caller works on this one."""
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        coming = thread.submit(lambda: next(batches, []))
        while batch := coming.result():
            coming = thread.submit(lambda: next(batches, []))
            yield batch
