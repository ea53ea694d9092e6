"""Compiles a Triton kernel for an H100 in each of the tile sizes given, with no torch."""

import hashlib
import os
import sys
import types

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.support.report import report

settings = types.ModuleType("settings")
settings.SCALE = tl.constexpr(int(os.environ.get("SCALE", "2")))


@triton.jit
def scale(values, TILE: tl.constexpr):
    places = values + tl.arange(0, TILE)
    tl.store(places, tl.load(places) * settings.SCALE)


hits = []
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
cubins = []
for tile in map(int, sys.argv[1:]):
    if len(cubins) == 1 and "LATER_PTXAS" in os.environ:  # as Inductor does
        os.environ["TRITON_PTXAS_PATH"] = os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = os.environ[
            "LATER_PTXAS"
        ]
    source = ASTSource(scale, {"values": "*fp32", "TILE": "constexpr"}, {"TILE": tile})
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    cubins.append(hashlib.sha256(kernel.asm["cubin"]).hexdigest())
report(compiled=hits.count(False), cubins=cubins, imported_torch="torch" in sys.modules)
