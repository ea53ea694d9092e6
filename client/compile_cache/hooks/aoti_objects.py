"""Caches the two object files that AOTInductor compiles: its wrapper and its kernels.

The weights are assembled and linked on each machine, and never uploaded.
"""

import re
import threading
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.hooks import cache_switches, compiling, cpp_header, seams, toolchain
from compile_cache.hooks.cpp_command import BuildPlan, kernel_parts
from compile_cache.local import write_atomically
from compile_cache.lookup import Lookup
from compile_cache.protocol.parts import Parts

_OBJECT = "object.o"
_CACHED_SOURCES = (".wrapper.cpp", ".kernel.cpp")
_BUILDER_FIELDS = {"_sources_args", "_include_dirs_args"}
# These hold this machine's paths, the names of the user's variables, and the graph's number.
_COMMENTS = re.compile(r"^[ \t]*//.*(?<!\\)\n", re.M)

_thread = threading.local()


def install(module: ModuleType) -> None:
    if not set(module.CppBuilder.__init__.__code__.co_names) >= _BUILDER_FIELDS:
        raise seams.SeamChanged("CppBuilder keeps its sources or headers in another way")
    seams.expect(module.CppBuilder, "get_target_file_path")
    seams.wrap(module.AotCodeCompiler, "compile", _compile)
    seams.wrap(module.CppBuilder, "build", _build)


def _compile(original: seams.Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    if seams.session_for("aoti") is None:
        return original(cls, *args, **kwargs)
    with cpp_header.postponed() as _thread.headers:
        try:
            return original(cls, *args, **kwargs)
        finally:
            _thread.headers = None


def _build(original: seams.Original, self: Any) -> Any:
    headers = getattr(_thread, "headers", None)
    session = seams.session_for("aoti") if headers is not None else None
    if session is None or headers is None or not self._sources_args.endswith(_CACHED_SOURCES):
        return original(self)
    target = Path(self.get_target_file_path())
    lookup = Lookup(session, "aoti", compiling.function_name())
    if lookup.set_key(lambda: _parts(self, target)):
        for candidate in lookup.candidates():
            with lookup.absorbing():
                write_atomically(target, candidate.files[_OBJECT])
                lookup.hit(candidate)
                return None
    lookup.no_hit()
    start = time.perf_counter()
    for name, build_header in headers.items():
        if (flag := f"-include {name} ") in self._include_dirs_args:
            built = f"-include {build_header()} "
            self._include_dirs_args = self._include_dirs_args.replace(flag, built)
    original(self)
    if lookup.key:
        with lookup.storing():
            lookup.store({_OBJECT: target.read_bytes()}, time.perf_counter() - start)
    return None


def _parts(builder: Any, target: Path) -> Parts:
    cache_switches.check_builds_are_cached()
    plan = BuildPlan(target.name, target, [builder.get_command_line()])
    source = _COMMENTS.sub("", Path(builder._sources_args).read_text())
    return toolchain.compiler_parts() | kernel_parts(plan, [source])
