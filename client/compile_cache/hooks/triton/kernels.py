"""Serves what `triton.compile` builds, through whichever cache manager the job has chosen.

`compile` makes its key, asks for that key's manager, and gets or puts one group of files. The hook
is on the first two, which `compile` finds by name each time however it was itself imported.
"""

import base64
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.core.bundle import Files
from compile_cache.core.leases import LeaseOptions
from compile_cache.core.lookup import Lookup
from compile_cache.errors import DamagedEntry
from compile_cache.hooks import cache_switches, collective_timeout, compiling, layers, patching
from compile_cache.hooks.triton import dynamo_disable
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.parts import Parts

KIND = "triton"
_COMPILE = "triton.compiler.compiler", "compile"

# A group maps each file's name to its path on this machine.
Group = dict[str, str]

# This maps the folder of each kernel in Triton's cache to its entry.
refs: dict[str, Ref] = {}


class _Call:
    """Lets another thread tell when a call of `compile` has ended, even if it raised.

    It keeps no frame, since that would keep the tensors of all its callers.
    """

    def __init__(self) -> None:
        self._thread: int | None = threading.get_ident()
        self._lock = threading.Lock()

    def goes_on(self) -> bool:
        with self._lock:  # the call must not return while its callers' frames are looked at
            return self._thread is not None and _is_in_compile(self._thread)

    def end(self) -> None:
        with self._lock:
            self._thread = None


def _is_in_compile(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _COMPILE:
        frame = frame.f_back
    return frame is not None


class _ThisThread(threading.local):
    keyed: Lookup | None = None
    call: _Call | None = None


_thread = _ThisThread()


def install(module: ModuleType) -> None:
    patching.expect(module, "compile", "src")
    if not {"get_cache_key", "get_cache_manager"} <= set(module.compile.__code__.co_names):
        raise patching.SeamChanged("triton.compile finds its cache in another way")
    dynamo_disable.wrap(module, "get_cache_key", _get_cache_key)
    dynamo_disable.wrap(module, "get_cache_manager", _get_cache_manager)


def check_file_name(name: str) -> None:
    if name in ("", ".", "..") or Path(name).name != name or "\\" in name:
        raise DamagedEntry(f"the entry names a file outside its folder: {name!r}")


def _get_cache_key(
    original: patching.Original, src: Any, backend: Any, backend_options: Any, env_vars: Any
) -> Any:
    _thread.keyed = None
    if _thread.call:
        _thread.call.end()  # if it raised, this call would be taken for it
    own_key = original(src, backend, backend_options, env_vars)
    if (session := layers.session_for("triton")) is None:
        return own_key
    loading = compiling.is_loading_for(session)
    lookup = Lookup(session, KIND, str(getattr(src, "name", "<kernel>")), nested=loading)

    def make_parts() -> Parts:
        from compile_cache.hooks.triton import key as triton_key

        cache_switches.check_builds_are_cached()
        triton_key.check_compiler_is_stock(backend_options)
        triton_key.refresh_assembler(backend)
        refreshed_key = original(src, backend, backend_options, env_vars)
        return triton_key.kernel_parts(src, backend, backend_options, refreshed_key)

    if not lookup.set_key(make_parts):
        lookup.no_hit()
        return own_key
    _thread.keyed = lookup
    # Kernels that only our key tells apart, and namespaces, must not share a folder.
    return f"{lookup.key}-{session.settings.namespace}"


def _get_cache_manager(original: patching.Original, key: str) -> Any:
    lookup, _thread.keyed = _thread.keyed, None
    if lookup is None:
        return original(key)
    with lookup.absorbing():
        refs[base64.b32encode(bytes.fromhex(key)).decode().rstrip("=")] = lookup.ref
    return _Manager(original(key), lookup)


class _Manager:
    def __init__(self, manager: Any, lookup: Lookup) -> None:
        self._manager = manager
        self._lookup = lookup
        self._start = 0.0
        self._call = _thread.call = _Call()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    @dynamo_disable.disabled
    def get_group(self, filename: str) -> Group | None:
        lookup = self._lookup
        on_disk: Group | None = None
        with suppress(ValueError):  # the list of its files is damaged
            on_disk = self._manager.get_group(filename)
        if on_disk and compiling.is_loading_for(lookup.session):
            return on_disk  # it came with the graph, whose lookup stands for it
        with lookup.absorbing():
            if self._call.goes_on():
                lookup.compile_once(LeaseOptions(collective_timeout.max_wait(), self._call.goes_on))
        if group := lookup.load(lambda it: self._restore(filename, it.files, on_disk or {})):
            self._call.end()
            return group
        lookup.no_hit()
        self._start = time.perf_counter()
        return None  # a kernel that is on disk and is none of our copies may have been purged

    @dynamo_disable.disabled
    def put_group(self, filename: str, group: Group) -> Any:
        result = self._manager.put_group(filename, group)
        with self._lookup.storing():
            self._lookup.store(_read(group), time.perf_counter() - self._start)
        self._call.end()
        return result

    def _restore(self, filename: str, files: Files, on_disk: Group) -> Group:
        for name in files:
            check_file_name(name)
        if filename not in files:
            raise DamagedEntry("the entry lacks the kernel's metadata")
        if _read(on_disk) == files:
            return on_disk
        # Each file appears by rename, and the list that makes them visible comes last.
        group = {name: self._manager.put(data, name) for name, data in files.items()}
        self._manager.put_group(filename, group)
        return group


def _read(group: Group) -> Files:
    return {name: Path(path).read_bytes() for name, path in group.items()}
