"""Caches whether the compiler can build, and this host load, code for a vector ISA."""

import time
import uuid
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import boundary, cache_switches, collective_timeout, seams, toolchain
from compile_cache.keys.key import opaque
from compile_cache.lookup import Lookup

_WORKS, _FAILS = b"works", b"fails"
# If even this fails, the host is at fault and not the ISA.
_CONTROL = "int control;"


def install(module: ModuleType) -> None:
    seams.expect(module.VecISA, "build_arch_flags")
    seams.wrap(module.VecISA, "check_build", _check_build)


def _check_build(original: seams.Original, self: Any, code: str) -> Any:
    if (session := seams.session_for("isa")) is None:
        return original(self, code)
    # A graph's key is what first asks for the ISA, but this round trip is a lookup of its own.
    with session.ledger.untimed("key_seconds"):
        lookup = Lookup(session, "isa", f"{self} probe")
        lookup.cost.within_graph = False  # a graph's cost leaves out the making of its key
        try:
            return _probe(lookup, original, self, code)
        finally:
            lookup.release()


def _probe(lookup: Lookup, original: seams.Original, self: Any, code: str) -> Any:
    """A host's probes are the variants of one key, so that one round trip answers them all."""
    probe = ""

    def make_parts() -> dict[str, str]:
        nonlocal probe
        cache_switches.check_caches_enabled()
        probe = opaque(f"{self.build_arch_flags()} {self.build_macro()} {code}")
        return toolchain.compiler_parts()

    if not lookup.set_key(make_parts):
        lookup.no_hit()
        return original(self, code)
    lookup.compile_once(collective_timeout.terms())
    for candidate in lookup.candidates(condition=probe):
        lookup.hit(candidate)
        return candidate.files.get("result") == _WORKS
    lookup.no_hit()
    start = time.perf_counter()
    with lookup.session.ledger.untimed():
        # A passing fault must not teach the whole fleet that an ISA is unusable.
        # The comment gives the second try files of its own, in case the first's are damaged.
        works = original(self, code) or original(self, f"{code}\n// {uuid.uuid4()}\n")
        check = boundary.unrecorded(original)
        if not works and not check(torch._inductor.cpu_vec_isa.invalid_vec_isa, _CONTROL):
            return False
    with lookup.storing():
        lookup.store(
            {"result": _WORKS if works else _FAILS},
            time.perf_counter() - start,
            condition=probe,
        )
    return works
