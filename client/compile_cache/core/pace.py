"""Measures when this process began, how fast its CPU is, and what has slowed it."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

# A shorter pause is not worth a walk through /proc.
_STALL_SECONDS = 0.5

_others_seconds = 0.0
_best_yardstick = math.inf


def _status_of(process: str) -> list[bytes]:
    """Returns the fields of a process's `stat` file that follow its name."""
    return Path("/proc", process, "stat").read_bytes().rpartition(b")")[2].split()


def started_at() -> float:
    with suppress(OSError, AttributeError):
        ticks = int(_status_of("self")[19])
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
        return running / (running + waiting) or 1.0
    return 1.0


def waited_for_anothers_work(seconds: float) -> None:
    global _others_seconds
    _others_seconds += seconds


def work_seconds() -> float:
    """Returns the CPU time of this process and its finished children, and its waits for others."""
    return sum(os.times()[:4]) + _others_seconds


def _ticks_of_descendants(process: str) -> int:
    ticks = 0
    for thread in Path("/proc", process, "task").iterdir():
        with suppress(OSError):  # the thread or a child has just ended
            for child in (thread / "children").read_text().split():
                ticks += sum(map(int, _status_of(child)[11:15])) + _ticks_of_descendants(child)
    return ticks


def without_stalls(seconds: float, work: float) -> float:
    """Limits a compile's time to what the seconds of `work` during it can explain.

    Compile workers may have done the rest, so all that they have ever used is allowed for.
    """
    # Not every kernel lists a thread's children.
    if seconds > work + _STALL_SECONDS and Path("/proc/thread-self/children").exists():
        with suppress(OSError):
            work += _ticks_of_descendants("self") / os.sysconf("SC_CLK_TCK")
            return min(seconds, work / share_of_a_core())
    return seconds


def _walk(depth: int) -> list[str]:
    found = {}
    for number in range(3):
        name = f"node_{depth}_{number}"
        found[name] = _walk(depth - 1) if depth else isinstance(name, (int, float))
    return sorted(found)


def time_yardstick(runs: int = 5) -> float:
    """Times a fixed piece of Python, which is short enough to run without being interrupted."""
    timings = []
    for _ in range(runs):
        start = time.perf_counter()
        _walk(4)
        timings.append(time.perf_counter() - start)
    return min(timings)


def yardstick_seconds(*, again: bool = False) -> float:
    """Returns the best time so far, since one bad moment does not make a slow machine."""
    global _best_yardstick
    if again or _best_yardstick == math.inf:
        _best_yardstick = min(_best_yardstick, time_yardstick())
    return _best_yardstick
