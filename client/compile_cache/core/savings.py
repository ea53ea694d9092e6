"""Works out how long this process would have taken over a compile that another has timed."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from compile_cache.core import pace
from compile_cache.protocol.entries import Manifest

# These name details of a manifest.
_WHEN_WARM = "seconds on a warm disk"
_YARDSTICK = "microseconds for the yardstick"
# On a shared host, one CPU's pace varies by almost this much from moment to moment.
_CLEARLY_SLOWER = 2.5

_repeated: deque[float] = deque(maxlen=16)


class StockSeconds(NamedTuple):
    """Holds the time that PyTorch alone takes over a result, without and with its own caches."""

    cold: float = 0.0
    warm: float = 0.0


def repeated_in_each_process(seconds: float) -> None:
    """Notes work that PyTorch does again on a warm disk, for the next entry to carry."""
    _repeated.append(seconds)


@contextmanager
def timed_as_repeated() -> Iterator[None]:
    start = time.perf_counter()
    yield
    repeated_in_each_process(time.perf_counter() - start)


def take_repeated() -> float:
    seconds = sum(_repeated)
    _repeated.clear()
    return seconds


def as_written(seconds: StockSeconds) -> tuple[float, dict[str, list[str]]]:
    """Returns a manifest's compile time, and the details that go with it."""
    share = pace.share_of_a_core()
    return seconds.cold * share, {
        _WHEN_WARM: [f"{seconds.warm * share:.3f}"],
        _YARDSTICK: [f"{1e6 * pace.yardstick_seconds(again=True):.0f}"],
    }


def as_read(manifest: Manifest) -> StockSeconds:
    def detail(name: str) -> float:
        return sum(map(float, manifest.details.get(name, ())))

    slowness = detail(_YARDSTICK) / 1e6 / pace.yardstick_seconds()
    scale = 1 / slowness if slowness > _CLEARLY_SLOWER else 1.0
    return StockSeconds(manifest.compile_seconds * scale, detail(_WHEN_WARM) * scale)
