"""Tells the time that a thread spends on the client from the time that it would spend anyway."""

import threading
import time


class _Timers(threading.local):
    def __init__(self) -> None:
        self.started: dict[str, float] = {}
        # This thread would not have spent these without the client, running timers aside.
        self.added_seconds = 0.0

    def start(self, name: str) -> None:
        self.started[name] = time.perf_counter()

    def stop(self, name: str) -> float:
        seconds = time.perf_counter() - self.started.pop(name)
        if name == "client_seconds":
            self.added_seconds += seconds
        return seconds


timers = _Timers()


def stock_clock() -> float:
    """Reads a clock that stands still while this thread does what PyTorch alone would not."""
    return timers.started.get("client_seconds", time.perf_counter()) - timers.added_seconds
