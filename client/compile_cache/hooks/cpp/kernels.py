"""Serves C++ kernel binaries, and lets PyTorch build its header only for those that miss.

Each kernel is first planned: PyTorch's `load_async` runs with the header put off and nothing
submitted, which gives the command and the binary's path. A graph's kernels are planned one after
another and then looked up in one round trip, when the first of them is wanted.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import ModuleType
from typing import Any

from compile_cache.core import savings
from compile_cache.core.local import write_atomically
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.core.session import Session
from compile_cache.errors import Bypass
from compile_cache.hooks import (
    boundary,
    cache_switches,
    collective_timeout,
    compat,
    compiling,
    function_names,
    layers,
    patching,
    toolchain,
)
from compile_cache.hooks.cpp import missing_compiler, precompiled_header
from compile_cache.hooks.cpp.command import BuildPlan, kernel_parts, plan_of
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

_BINARY = "kernel.so"


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.unresolved: list[_Kernel] = []


_thread = _ThisThread()


def install(module: ModuleType) -> None:
    patching.expect(module.CppCodeCache, "cache")
    patching.expect(module.CppCodeCache, "_load_library", "cls", "path", "key")
    patching.wrap(module.CppCodeCache, "load_async", _load_async)


def _load_async(
    original: patching.Original,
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

    if (session := layers.session_for("cpp")) is None:
        return as_usual()
    kernel = _Kernel(session, cls, load_async, main_code, submit_fn)
    if not kernel.lookup.set_key(functools.partial(kernel.make_parts, optimized_code or "")):
        kernel.lookup.no_hit()
        return as_usual()
    if graph := compiling.being_lowered():
        graph.needs.append(kernel.lookup.ref)
    # This goes in CppCodeCache's own table, so that clearing the table clears our entry too.
    known = cls.cache.setdefault((kernel.plan.binary, session), kernel)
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


def _check_binaries_are_not_captured() -> None:
    """From torch 2.16, precompile names a binary by its source, which `make_parts` changes."""
    asks = map(compat.optional, ("capturing", "has_frozen_cpp_kernels"))
    if any(ask() for ask in asks if ask):
        raise Bypass(
            "torch.compiler.precompile keeps this kernel in an artifact of its own",
            "Nothing: the artifact brings it to other machines.",
        )


class _Kernel:
    plan: BuildPlan

    def __init__(
        self, session: Session, cache: Any, load_async: Callable[..., Any], code: str, submit: Any
    ) -> None:
        self.lookup = Lookup(
            session, "cpp", function_names.being_compiled(), nested=compiling.is_loading()
        )
        self._graph = compiling.innermost(compiling.Compile)
        self._cache = cache
        self._load_async = load_async
        self._code = code
        self._submit = submit
        self._lock = threading.RLock()
        self._library: Any = None
        self._build: Callable[[], Any] | None = None

    def make_parts(self, optimized_code: str) -> Parts:
        cache_switches.check_builds_are_cached()
        _check_binaries_are_not_captured()
        settings = self.lookup.session.settings
        source, platform = self._code, toolchain.compiler_parts()
        # PyTorch names a binary by its source. With this line, hosts and namespaces that share a
        # folder never share a file.
        self._code += f"\n// compile-cache {opaque(f'{platform} {settings.namespace}')}\n"
        with precompiled_header.postponed(), self.lookup.session.recorder.untimed():
            self.plan = plan_of(self._loader())
        return platform | kernel_parts(self.plan, [source, optimized_code])

    def _loader(self) -> Any:
        """Returns a new loader, and drops it from PyTorch's table so that it is not reused."""
        loader = self._load_async(self._code)
        self._cache.cache.pop(plan_of(loader).name, None)
        return loader

    def resolve(self) -> None:
        """Loads the binary, or starts to build it."""
        with self._lock:
            if self._library is not None or self._build is not None:
                return
            if self.lookup.load(self._load):
                return
            self.lookup.stop_clock()  # it may now wait long for its turn to be built
            build = functools.partial(self._build_once, self._loader())
            started = self._submit(build) if self._submit else None
            self._build = started.result if isinstance(started, Future) else build

    def result(self) -> Any:
        _resolve_waiting()
        self.resolve()  # it may have been planned on another thread
        if self._library is None and self._build:
            self._library = self._build()
        return self._library

    def _load(self, candidate: Candidate) -> Any:
        data = candidate.files[_BINARY]
        if not self.plan.binary.exists() or self.plan.binary.read_bytes() != data:
            write_atomically(self.plan.binary, data, executable=True)
        self._library = self._cache._load_library(str(self.plan.binary), self.plan.name)
        if self._graph:
            spared = savings.as_read(candidate.manifest).cold - self.lookup.waited_seconds
            self._graph.inner_seconds += max(0.0, spared)
        return self._library

    def _build_once(self, build_and_load: Callable[[], Any]) -> Any:
        from torch._inductor.codecache import LOCK_TIMEOUT, get_lock_dir
        from torch.utils._filelock import FileLock

        def build() -> Any:
            with self.lookup.absorbing():
                for target in self.plan.targets:
                    target.unlink(missing_ok=True)  # purged, or left half written
            return build_and_load()

        # Ranks on one host take turns, and all but the first find the binary ready.
        with FileLock(f"{get_lock_dir()}/{self.plan.name}.cache.lock", timeout=LOCK_TIMEOUT):
            if self._library is None and not self.lookup.load(self._load, local_only=True):
                # Had the options changed since the plan, the binary would not be at this path.
                self._library = self.lookup.load_or_build(
                    self._load,
                    build,
                    lambda _: {_BINARY: self.plan.binary.read_bytes()},
                    lease=collective_timeout.lease_options(),
                    needs=lambda: missing_compiler.offer(self.lookup.session),
                )
            return self._library
