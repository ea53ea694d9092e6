"""Caches whether the compiler can build, and this host load, code for a vector ISA."""

import uuid
from types import ModuleType
from typing import Any

import torch

from compile_cache.core import savings
from compile_cache.core.bundle import Files
from compile_cache.core.lookup import Lookup
from compile_cache.hooks import (
    boundary,
    cache_switches,
    collective_timeout,
    compat,
    layers,
    patching,
    toolchain,
)
from compile_cache.hooks.cpp import missing_compiler
from compile_cache.keys.key import opaque
from compile_cache.log import warn_once

_WORKS, _FAILS = b"works", b"fails"
# If even this fails, the host is at fault and not the ISA.
_CONTROL = "int control;"
_NO_PROBE = (
    "this machine has no C++ compiler, and the cache lacks the probe of {}, so kernels that use it "
    "will miss. Run the job once with this COMPILE_CACHE_URL, on such a CPU with a compiler."
)


def install(module: ModuleType) -> None:
    patching.expect(module.VecISA, "build_arch_flags")
    patching.expect(module.VecISA, "check_build")
    if compat.loads_probes_each_time(module.VecISA):
        patching.wrap(module.VecISA, "_probe_load", _probe_load)
        patching.wrap(module, "python_subprocess_env", _python_subprocess_env)
    patching.wrap(module.VecISA, "check_build", _check_build)


def _python_subprocess_env(original: patching.Original) -> Any:
    """Keeps the client out of the child that loads a probe, as its import would only slow it."""
    return {name: value for name, value in original().items() if name != "COMPILE_CACHE_URL"}


def _probe_load(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    with savings.timed_as_repeated():
        return original(*args, **kwargs)


def _check_build(original: patching.Original, self: Any, code: str) -> Any:
    if (session := layers.session_for("isa")) is None:
        return original(self, code)
    probe = ""

    def make_parts() -> dict[str, str]:
        nonlocal probe
        cache_switches.check_caches_enabled()
        probe = opaque(f"{self.build_arch_flags()} {self.build_macro()} {code}")
        return toolchain.compiler_parts()

    def build() -> bool:
        with session.recorder.untimed():
            if lookup.key and missing_compiler.is_stood_in():
                warn_once("settings", _NO_PROBE.format(self))
            # A passing fault must not teach the whole fleet that an ISA is unusable. The comment
            # gives the second try files of its own, in case the first's are damaged.
            again = f"{code}\n// {uuid.uuid4()}\n"
            return bool(original(self, code) or (lookup.key and original(self, again)))

    def files_of(works: bool) -> Files | None:
        with session.recorder.untimed():
            no_isa = torch._inductor.cpu_vec_isa.invalid_vec_isa
            is_conclusive = works or boundary.unrecorded(original)(no_isa, _CONTROL)
        return {"result": _WORKS if works else _FAILS} if is_conclusive else None

    # A graph's key is what first asks for the ISA, but this round trip is a lookup of its own.
    with session.recorder.untimed("key_seconds"):
        lookup = Lookup(session, "isa", f"{self} probe")
        lookup.cost.within_graph = False  # a graph's cost leaves out the making of its key
        lookup.set_key(make_parts)
        # A host's probes are the variants of one key, so that one round trip answers them all.
        return lookup.load_or_build(
            lambda candidate: candidate.files.get("result") == _WORKS,
            build,
            files_of,
            lease=collective_timeout.lease_options(),
            condition=probe,
            needs=lambda: missing_compiler.offer(session),
            warm_seconds=savings.take_repeated,
        )
