"""Holds Python's garbage collector back while a hit is loaded."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache import shortcuts


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pauses the collector. Loading makes little garbage, and a collection walks all of PyTorch."""
    if not (gc.isenabled() and shortcuts.are_on()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
