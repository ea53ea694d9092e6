"""Stops Dynamo from tokenizing every file that it traces, for log lines that nobody asked for.

Torch 2.11 to 2.16 do so in `get_funcname`. On a large library that is a tenth of a warm start.
"""

import logging
from types import ModuleType
from typing import Any

from compile_cache.hooks import patching

_logs: list[logging.Logger] = []


def install(module: ModuleType) -> None:
    _logs.extend(patching.expect(module, name) for name in ("trace_call_log", "trace_source_log"))
    patching.wrap(module, "get_funcname", _get_funcname)


def _get_funcname(original: patching.Original, filename: str, lineno: int) -> Any:
    is_logged = any(log.isEnabledFor(logging.DEBUG) for log in _logs)
    return original(filename, lineno) if is_logged else None
