"""Stops Dynamo from tokenizing every file that it traces, for log lines that nobody asked for.

On a model from a large library that is a tenth of the start-up that a hit leaves.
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
