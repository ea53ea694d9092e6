"""Spares Python its last garbage collections, which take half a second once Dynamo is imported.

Their only effect is to finalize objects in cycles, so they are kept if any object needs that.
"""

import atexit
import gc
import io
import types
from typing import Any

from compile_cache import shortcuts
from compile_cache.keys.ownership import attribute_at, is_fixed_module

_SUSPENDED = {
    types.GeneratorType: "gi_frame",
    types.CoroutineType: "cr_frame",
    types.AsyncGeneratorType: "ag_frame",
}


def install(_: types.ModuleType) -> None:
    atexit.register(_freeze)


def _freeze() -> None:
    # A process group that is still open has threads, which its destructor stops.
    if shortcuts.are_on() and not attribute_at(
        "torch.distributed.distributed_c10d", "_world.pg_map"
    ):
        objects = gc.get_objects()
        all_kinds = set(map(type, objects))
        # Libraries that are bound with it, such as Triton 3.9, report what is left as a leak.
        if any(kind.__module__ == "nanobind" for kind in all_kinds):
            return
        kinds = set(filter(_has_finalizer, all_kinds))
        if not any(_needs_finalizing(it) for it in objects if type(it) in kinds):
            gc.freeze()


def _has_finalizer(kind: type) -> bool:
    return any("__del__" in vars(base) for base in kind.__mro__)


def _needs_finalizing(value: Any) -> bool:
    kind = type(value)
    if kind in _SUSPENDED:
        frame = getattr(value, _SUSPENDED[kind])
        return frame is not None and not is_fixed_module(frame.f_globals.get("__name__"))
    if issubclass(kind, io.IOBase) and is_fixed_module(kind.__module__):
        return not _has_nothing_to_write(value)
    if kind.__module__ == "multiprocessing.resource_tracker":  # which stops its process, if any
        return getattr(value, "_fd", True) is not None
    return not str(kind.__module__).startswith(("torch.", "triton.", "compile_cache.", "socket"))


def _has_nothing_to_write(file: Any) -> bool:
    try:
        is_unbuffered = type(file) in (io.FileIO, io.BytesIO, io.StringIO)
        # Python flushes the standard streams by itself.
        return is_unbuffered or file.closed or not file.writable() or file.fileno() in (1, 2)
    except (OSError, ValueError):  # it is detached, or has no descriptor
        return False
