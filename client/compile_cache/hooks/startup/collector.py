"""Holds Python's garbage collector back while a frame is loaded or compiled."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache import shortcuts

# This many new objects, a few megabytes, start a collection during a compile.
_RARELY = 50_000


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


@contextmanager
def collections_rare() -> Iterator[None]:
    """Spaces collections out. A compile makes garbage, so the collector cannot simply be paused."""
    young, *older = gc.get_threshold()
    if not (0 < young < _RARELY and shortcuts.are_on()):
        yield
        return
    gc.set_threshold(_RARELY, *older)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:  # else the job has set its own
            gc.set_threshold(young)
