"""Lets a request wait a moment for a background thread."""

import threading
import time
from collections.abc import Callable


def wait_for(condition: Callable[[], bool], wake: threading.Event, seconds: float) -> bool:
    """Keeps waking the thread until the condition holds. Returns False if the time runs out."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        wake.set()
        time.sleep(0.01)
    return True
