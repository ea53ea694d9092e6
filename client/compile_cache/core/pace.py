"""Measures when this process began, how fast its CPU is, and how much other work has slowed it."""

import functools
import os
import time
from contextlib import suppress
from pathlib import Path


def started_at() -> float:
    with suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
        return (
            time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
        )
    return time.time()


def share_of_a_core() -> float:
    """Returns how much of the time that the main thread was ready to run it did run.

    A compile's time is scaled by this, so that a busy writer does not overstate it for ever.
    """
    with suppress(OSError, ZeroDivisionError):
        running, waiting, *_ = map(int, Path("/proc/self/schedstat").read_text().split())
        return running / (running + waiting)
    return 1.0


def _walk(depth: int) -> list[str]:
    found = {}
    for number in range(3):
        name = f"node_{depth}_{number}"
        found[name] = _walk(depth - 1) if depth else isinstance(name, (int, float))
    return sorted(found)


def time_yardstick() -> float:
    """Times a fixed piece of Python, which is short enough to run without being interrupted."""
    timings = []
    for _ in range(5):
        start = time.perf_counter()
        _walk(4)
        timings.append(time.perf_counter() - start)
    return min(timings)


yardstick_seconds = functools.cache(time_yardstick)
