"""Serves C++ kernel binaries, and lets PyTorch build its header only for those that miss.

Each kernel is first planned: PyTorch's `load_async` runs with the header put off and nothing
submitted, which gives the command and the binary's path. A graph's kernels are planned one after
another and then looked up in one round trip, when the first of them is wanted.
"""

import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.hooks import (
    artifact_users,
    boundary,
    cache_switches,
    collective_timeout,
    compiling,
    cpp_header,
    seams,
    toolchain,
)
from compile_cache.hooks.cpp_command import BuildPlan, kernel_parts, plan_of
from compile_cache.keys.key import opaque
from compile_cache.local import write_atomically
from compile_cache.lookup import Candidate, Lookup
from compile_cache.protocol.parts import Parts
from compile_cache.session import Session

_BINARY = "kernel.so"


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.unresolved: list[_Kernel] = []


_thread = _ThisThread()


def install(module: ModuleType) -> None:
    seams.expect(module.CppCodeCache, "cache")
    seams.expect(module.CppCodeCache, "_load_library", "cls", "path", "key")
    seams.wrap(module.CppCodeCache, "load_async", _load_async)


def _load_async(
    original: seams.Original,
    cls: Any,
    main_code: str,
    device_type: str = "cpu",
    submit_fn: Any = None,
    extra_flags: Any = (),
    optimized_code: str | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    def load_async(code: str, submit: Any = None) -> Any:
        return boundary.unrecorded(original)(
            cls, code, device_type, submit, extra_flags, optimized_code, *args, **kwargs
        )

    def as_usual() -> Any:
        return original(
            cls, main_code, device_type, submit_fn, extra_flags, optimized_code, *args, **kwargs
        )

    if (session := seams.session_for("cpp")) is None:
        return as_usual()
    kernel = _Kernel(session, cls, load_async, main_code, submit_fn)
    if not kernel.lookup.set_key(functools.partial(kernel.plan, optimized_code or "")):
        kernel.lookup.no_hit()
        return as_usual()
    compiling.note_kernel(kernel.lookup.ref)
    # PyTorch's own table, so that clearing it makes us forget too.
    known = cls.cache.setdefault((kernel.binary, session), kernel)
    if known is kernel:
        _thread.unresolved.append(kernel)
        if submit_fn is None:
            _resolve_waiting()
    return known.result


def _resolve_waiting() -> None:
    kernels, _thread.unresolved = _thread.unresolved, []
    if kernels:
        with kernels[0].lookup.absorbing():
            kernels[0].lookup.session.catalog.prefetch(kernel.lookup.ref for kernel in kernels)
    for kernel in kernels:
        kernel.resolve()


class _Kernel:
    _plan: BuildPlan

    def __init__(
        self, session: Session, cache: Any, load_async: Callable[..., Any], code: str, submit: Any
    ) -> None:
        self.lookup = Lookup(
            session, "cpp", compiling.function_name(), nested=compiling.is_loading()
        )
        self._graph = compiling.innermost()
        self._cache = cache
        self._load_async = load_async
        self._code = code
        self._submit = submit
        self._lock = threading.RLock()
        self._library: Any = None
        self._build: Callable[[], Any] | None = None

    @property
    def binary(self) -> Path:
        return self._plan.binary

    def plan(self, optimized_code: str) -> Parts:
        cache_switches.check_builds_are_cached()
        artifact_users.check_binaries_are_not_captured()
        settings = self.lookup.session.settings
        source, platform = self._code, toolchain.compiler_parts()
        # PyTorch names a binary by its source. With this line, hosts and namespaces that share a
        # folder never share a file.
        self._code += f"\n// compile-cache {opaque(f'{platform} {settings.namespace}')}\n"
        with cpp_header.postponed(), self.lookup.session.ledger.untimed():
            self._plan = plan_of(self._loader())
        return platform | kernel_parts(self._plan, [source, optimized_code])

    def _loader(self) -> Any:
        """Taken out of PyTorch's table, which would mix up the planned one and the real one."""
        loader = self._load_async(self._code)
        self._cache.cache.pop(plan_of(loader).name, None)
        return loader

    def resolve(self) -> None:
        """Loads the binary, or starts to build it."""
        with self._lock:
            if self._library is not None or self._build is not None:
                return
            if self._load_any(local_only=False):
                return
            build = functools.partial(self._build_once, self._loader())
            started = self._submit(build) if self._submit else None
            self._build = started.result if isinstance(started, Future) else build

    def result(self) -> Any:
        _resolve_waiting()
        self.resolve()  # it may have been planned on another thread
        if self._library is None and self._build:
            self._library = self._build()
        return self._library

    def _load_any(self, *, local_only: bool) -> bool:
        for candidate in self.lookup.candidates(local_only=local_only):
            with self.lookup.absorbing():
                self._load(candidate)
            if self._library is not None:
                self.lookup.hit(candidate)
                if self._graph:
                    spared = candidate.manifest.compile_seconds - self.lookup.waited_seconds
                    self._graph.reused_seconds += max(0.0, spared)
                return True
        return False

    def _load(self, candidate: Candidate) -> None:
        data = candidate.files[_BINARY]
        if not self.binary.exists() or self.binary.read_bytes() != data:
            write_atomically(self.binary, data, executable=True)
        self._library = self._cache._load_library(str(self.binary), self._plan.name)

    def _build_once(self, build_and_load: Callable[[], Any]) -> Any:
        from torch._inductor.codecache import LOCK_TIMEOUT, get_lock_dir
        from torch.utils._filelock import FileLock

        # Ranks on one host take turns, and all but the first find the binary ready.
        with FileLock(f"{get_lock_dir()}/{self._plan.name}.cache.lock", timeout=LOCK_TIMEOUT):
            if self._library is not None or self._load_any(local_only=True):
                return self._library
            # Claimed only now, when nothing stands between the lease and the build.
            self.lookup.compile_once(collective_timeout.terms())
            try:
                if self.lookup.has_failed or not self._load_any(local_only=False):
                    self._build_and_store(build_and_load)
            finally:
                self.lookup.release()
            return self._library

    def _build_and_store(self, build_and_load: Callable[[], Any]) -> None:
        self.lookup.no_hit()
        with self.lookup.absorbing():
            for target in self._plan.targets:
                target.unlink(missing_ok=True)  # purged, or left half written
        start = time.perf_counter()
        self._library = build_and_load()
        with self.lookup.storing():
            # Had the options changed since the plan, the binary would not be at this path.
            self.lookup.store({_BINARY: self.binary.read_bytes()}, time.perf_counter() - start)
