"""Puts off Inductor's precompiled header, which takes seconds, until something must be built.

In torch 2.11 to 2.16, CppCodeCache.load_async builds it before it looks for the binary. The header
came with https://github.com/pytorch/pytorch/pull/144349.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from compile_cache.hooks import patching

# This maps each header's name in a command line to a function that builds it and returns its path.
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
    # The header's plain name stands in, so the command is right even if nobody precompiles it.
    headers[header] = functools.partial(original, header, *args, **kwargs)
    return header
