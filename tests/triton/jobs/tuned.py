"""Launches an autotuned kernel on a GPU where the tile size given is the fastest."""

import os
import subprocess
import sys

import triton
import triton.language as tl

from tests.support.report import report
from tests.triton import fake_gpu


class NoTorch:
    """As if it were not installed. Triton's launches import it if they can."""

    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)


sys.meta_path.insert(0, NoTorch())
fake_gpu.plug_into_triton()
fastest = int(sys.argv[1])
tile = None
benchmarked = []


class Buffer:
    dtype = tl.float32
    zeroed = False

    def data_ptr(self):
        return 0

    def zero_(self):
        self.zeroed = True


def note_tile(arguments):
    global tile
    tile = arguments["TILE"]


def time_of(launch, quantiles):
    if rival := os.environ.pop("RIVAL", None):  # publishes while this job is benchmarking
        subprocess.run(
            [sys.executable, __file__, "16"],
            env=os.environ | {"COMPILE_CACHE_LOCAL_DIR": rival},
            check=True,
        )
    launch()
    benchmarked.append(tile)
    return [1.0 if tile == fastest else 2.0] * len(quantiles)


configs = [triton.Config({"TILE": size}, pre_hook=note_tile) for size in (16, 32)]


@triton.autotune(configs, key=["size"], reset_to_zero=["out"], do_bench=time_of)
@triton.jit
def fill(out, size, VALUE: tl.constexpr, TILE: tl.constexpr):
    places = tl.arange(0, TILE)
    tl.atomic_add(out + places, VALUE, places < size)


out = Buffer()
fill[(1,)](out, 10, VALUE=float(os.environ.get("VALUE", "1")))
report(out.zeroed, tile=tile, benchmarked=benchmarked, launched=fake_gpu.launched[-1])
