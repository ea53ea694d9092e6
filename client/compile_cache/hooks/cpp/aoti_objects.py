"""Caches the two object files that AOTInductor compiles: its wrapper and its kernels.

The weights are assembled and linked on each machine, and never uploaded.
"""

import re
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

from compile_cache.core.local import write_atomically
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.hooks import cache_switches, function_names, layers, patching, toolchain
from compile_cache.hooks.cpp import precompiled_header
from compile_cache.hooks.cpp.command import BuildPlan, kernel_parts
from compile_cache.protocol.parts import Parts

_OBJECT = "object.o"
_CACHED_SOURCES = (".wrapper.cpp", ".kernel.cpp")
_BUILDER_FIELDS = {"_sources_args", "_include_dirs_args"}
# Comments hold this machine's paths, the names of the user's variables, and the graph's number.
_COMMENTS = re.compile(r"^[ \t]*//.*(?<!\\)\n", re.M)

_thread = threading.local()


def install(module: ModuleType) -> None:
    if not set(module.CppBuilder.__init__.__code__.co_names) >= _BUILDER_FIELDS:
        raise patching.SeamChanged("CppBuilder keeps its sources or headers in another way")
    patching.expect(module.CppBuilder, "get_target_file_path")
    patching.wrap(module.AotCodeCompiler, "compile", _compile)
    patching.wrap(module.CppBuilder, "build", _build)


def _compile(original: patching.Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    if layers.session_for("aoti") is None:
        return original(cls, *args, **kwargs)
    with precompiled_header.postponed() as _thread.headers:
        try:
            return original(cls, *args, **kwargs)
        finally:
            _thread.headers = None


def _build(original: patching.Original, self: Any) -> Any:
    headers = getattr(_thread, "headers", None)
    session = layers.session_for("aoti") if headers is not None else None
    if session is None or headers is None or not self._sources_args.endswith(_CACHED_SOURCES):
        return original(self)
    target = Path(self.get_target_file_path())
    lookup = Lookup(session, "aoti", function_names.being_compiled())

    def load(candidate: Candidate) -> Path:
        write_atomically(target, candidate.files[_OBJECT])
        return target

    def build() -> Path:
        for name, build_header in headers.items():
            if (flag := f"-include {name} ") in self._include_dirs_args:
                built = f"-include {build_header()} "
                self._include_dirs_args = self._include_dirs_args.replace(flag, built)
        original(self)
        return target

    lookup.set_key(lambda: _parts(self, target))
    lookup.load_or_build(load, build, lambda built: {_OBJECT: built.read_bytes()})
    return None


def _parts(builder: Any, target: Path) -> Parts:
    cache_switches.check_builds_are_cached()
    plan = BuildPlan(target.name, target, [builder.get_command_line()])
    source = _COMMENTS.sub("", Path(builder._sources_args).read_text())
    return toolchain.compiler_parts() | kernel_parts(plan, [source])
