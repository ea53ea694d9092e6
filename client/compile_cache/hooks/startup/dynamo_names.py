"""Stops Dynamo from tokenizing every file that it traces, for log lines that nobody asked for.

Torch 2.11 to 2.16 do so in `get_funcname`. On a large library that is a tenth of a warm start.
"""

import functools
import linecache
import logging
import timeit
import tokenize
from types import ModuleType
from typing import Any

from compile_cache.hooks import patching

_logs: list[logging.Logger] = []
# These are the files that were not tokenized, and those of them that a frame has accounted for.
_skipped: set[str] = set()
_counted: set[str] = set()


def install(module: ModuleType) -> None:
    _logs.extend(patching.expect(module, name) for name in ("trace_call_log", "trace_source_log"))
    patching.wrap(module, "get_funcname", _get_funcname)


def _get_funcname(original: patching.Original, filename: str, lineno: int) -> Any:
    if any(log.isEnabledFor(logging.DEBUG) for log in _logs):
        return original(filename, lineno)
    _skipped.add(filename)
    return None


def take_spared_seconds() -> float:
    """Estimates how long PyTorch alone would have spent tokenizing since the last call."""
    _counted.update(new := _skipped - _counted)
    return sum(len(linecache.getlines(filename)) for filename in new) * _seconds_per_line()


@functools.cache
def _seconds_per_line() -> float:
    def tokenize_sample() -> object:
        return list(tokenize.generate_tokens(iter(lines).__next__))

    lines = linecache.getlines(__file__) or ["\n"]
    return min(timeit.repeat(tokenize_sample, number=1, repeat=3)) / len(lines)
