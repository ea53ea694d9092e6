"""Keeps several worker processes running."""

import logging
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

# Keeps a worker that cannot start from spinning.
RESTART_PAUSE_SECONDS = 1.0

log = logging.getLogger(__name__)


def supervise(
    count: int, work: Callable[[], None], stop_seconds: float, on_stop: Callable[[], None]
) -> None:
    """Replaces workers that die, until a signal raises SystemExit. `work` must pickle."""

    def start() -> BaseProcess:
        # A fork would share the state of boto3 and of TLS.
        worker = multiprocessing.get_context("spawn").Process(target=work, name="worker")
        worker.start()
        log.info("worker %s started", worker.pid)
        return worker

    workers: list[BaseProcess] = []
    try:
        workers.extend(start() for _ in range(count))
        while True:
            wait([worker.sentinel for worker in workers])
            time.sleep(RESTART_PAUSE_SECONDS)
            for place, worker in enumerate(workers):
                if not worker.is_alive():
                    log.error("worker %s ended with code %s", worker.pid, worker.exitcode)
                    workers[place] = start()
    finally:
        on_stop()
        for worker in workers:
            worker.terminate()
        deadline = time.monotonic() + stop_seconds
        try:
            for worker in workers:
                worker.join(max(0.0, deadline - time.monotonic()))
        finally:
            for worker in workers:
                worker.kill()


def is_orphan() -> bool:
    """Returns True in a worker whose supervisor has been killed."""
    parent = multiprocessing.parent_process()
    return parent is not None and not parent.is_alive()
