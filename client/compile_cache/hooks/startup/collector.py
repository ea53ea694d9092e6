"""Holds Python's garbage collector back while a hit is loaded."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache import shortcuts


@contextmanager
def collection_paused() -> Iterator[None]:
    """Loading makes many objects and little garbage, and a full collection walks all of PyTorch."""
    if not (gc.isenabled() and shortcuts.are_on()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
