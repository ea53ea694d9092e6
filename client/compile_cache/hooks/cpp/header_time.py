"""Times the preprocessing of Inductor's header, which PyTorch alone repeats in every process."""

import threading
import time
from types import ModuleType
from typing import Any

from compile_cache.core import savings
from compile_cache.hooks import patching

_thread = threading.local()


def install(module: ModuleType) -> None:
    patching.wrap(module, "_precompile_header", _precompile_header)
    patching.wrap(module, "_worker_compile_cpp", _worker_compile_cpp)


def _precompile_header(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    _thread.began = time.perf_counter()
    try:
        return original(*args, **kwargs)
    finally:
        _thread.began = None


def _worker_compile_cpp(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    # A warm disk spares only what follows.
    if began := getattr(_thread, "began", None):
        savings.repeated_in_each_process(time.perf_counter() - began)
    return original(*args, **kwargs)
