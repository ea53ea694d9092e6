"""Puts off PyTorch's precompiled header, which takes seconds, until something must be built."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from compile_cache.hooks import patching

# What stands in a command line for each header, and the function that builds it and gives its path.
Postponed = dict[str, Callable[[], str]]

_thread = threading.local()


def install(module: ModuleType) -> None:
    patching.wrap(module, "_precompile_header", _precompile_header)


@contextmanager
def postponed() -> Iterator[Postponed]:
    outer, _thread.headers = getattr(_thread, "headers", None), {}
    try:
        yield _thread.headers
    finally:
        _thread.headers = outer


def _precompile_header(original: patching.Original, header: str, *args: Any, **kwargs: Any) -> Any:
    if (headers := getattr(_thread, "headers", None)) is None:
        return original(header, *args, **kwargs)
    # Also the header's plain name, so the command is right even if nobody builds it.
    headers[header] = functools.partial(original, header, *args, **kwargs)
    return header
