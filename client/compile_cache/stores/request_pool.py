"""Makes requests in parallel on a pool of threads.

The standard library's pool takes no work once Python has begun to exit, which is when a job's last
results go up.
"""

import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16


class RequestPool:
    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[Any], Any], Any]]
        self._tasks = queue.SimpleQueue()
        self._size = 0

    def grow(self) -> None:
        """Adds a thread. It is called for each queued result, so a small job has few threads."""
        if self._size < _THREADS:
            with suppress(RuntimeError):  # Python refuses new threads during exit
                threading.Thread(target=self._work, name="compile-cache-pool", daemon=True).start()
                self._size += 1

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Calls the function on all items, and raises the first failure once all have ended."""
        futures: list[Future[R]] = []
        for item in items:
            futures.append(Future())
            self._tasks.put((futures[-1], function, item))
        for _ in range(len(futures) - 1 - self._size):
            self.grow()
        with suppress(queue.Empty):
            while True:
                _run(*self._tasks.get_nowait())
        wait(futures)
        return [future.result() for future in futures]

    def _work(self) -> None:
        while True:
            _run(*self._tasks.get())


def _run(future: Future[R], function: Callable[[T], R], item: T) -> None:
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
