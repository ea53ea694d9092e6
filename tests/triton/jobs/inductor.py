"""Has Inductor compile a graph for a GPU that is not there, then launches its one kernel."""

import argparse
import os
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl
from torch._inductor import async_compile, config
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.backends.nvidia.driver import include_dirs
from triton.runtime.build import compile_module_from_src

from compile_cache.backends.http import HttpBackend
from tests.support.report import report
from tests.triton import fake_gpu

parser = argparse.ArgumentParser()
parser.add_argument("--fastest", type=int, default=128, help="the XBLOCK that benchmarks best")
parser.add_argument("--gpu", type=int, default=0)
parser.add_argument("--descend", action="store_true")
parser.add_argument("--caches-off", action="store_true")
parser.add_argument("--workers", action="store_true")
parser.add_argument("--user-kernel", choices=["adds", "multiplies", "adds-and-zeroes"])
parser.add_argument("--registered-before", type=int, default=0)
parser.add_argument("--unwritten", help="a folder that this job must not touch")
parser.add_argument("--meanwhile", help="a command that runs during the first benchmark")
options = parser.parse_args()
SIZE = 4096
EMPTY_MODULE = """#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
"""
HAS_USER_KERNEL = bool(options.user_kernel)

fake_gpu.plug_into_torch()
config.coordinate_descent_tuning = options.descend
config.static_launch_user_defined_triton_kernels = False
config.force_disable_caches = options.caches_off
if options.workers:
    config.compile_threads = 2
    sys.path.insert(0, str(Path(__file__).with_name("worker_site")))
    async_compile.AsyncCompile.wait_pool_ready()

touched, compiled_here, benchmarked, lookup_requests = [], [], [], []
look_up = HttpBackend.lookup
HttpBackend.lookup = lambda *args: lookup_requests.append(1) or look_up(*args)
triton.knobs.compilation.listener = lambda cache_hit, **_: compiled_here.append(not cache_hit)
if options.unwritten:
    sys.addaudithook(
        lambda event, args: (
            event in ("open", "os.mkdir")
            and str(args[0]).startswith(options.unwritten)
            and touched.append(str(args[0]))
        )
    )


def bench(self, launcher, *args, **kwargs):
    if options.meanwhile and not benchmarked:
        assert os.system(options.meanwhile) == 0
    block = launcher.config.kwargs["XBLOCK"]
    benchmarked.append(block)
    return 1.0 + abs(block - options.fastest)


CachingAutotuner.bench = bench
make_launcher = fake_gpu.Driver.launcher_cls


def build_launcher(*args):
    """Goes through Triton's own build, as the real driver's helpers do."""
    compile_module_from_src(EMPTY_MODULE, "launcher", include_dirs=include_dirs)
    return make_launcher(*args)


fake_gpu.Driver.launcher_cls = build_launcher

if options.user_kernel == "multiplies":

    @triton.jit
    def helper(x):
        return x * 3

else:

    @triton.jit
    def helper(x):
        return x + 3


@triton.autotune(
    [triton.Config({"XBLOCK": block}) for block in (128, 256)],
    key=[],
    reset_to_zero=["out"] if options.user_kernel == "adds-and-zeroes" else None,
)
@triton.jit
def apply_helper(values, out, XBLOCK: tl.constexpr):
    places = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out + places, helper(tl.load(values + places)))


def function(x):
    if not HAS_USER_KERNEL:
        return x.sin()
    out = torch.empty_like(x)
    apply_helper[lambda meta: (SIZE // meta["XBLOCK"],)](x, out)
    return out


side_table = torch._higher_order_ops.triton_kernel_wrap.kernel_side_table
for number in range(options.registered_before):
    side_table.add_kernel(triton.jit(helper.fn))
    side_table.add_constant_args({"other": number})

module = fake_gpu.compile_for_gpu(function, SIZE, index=options.gpu)
[kernel] = [value for value in vars(module).values() if isinstance(value, CachingAutotuner)]
sizes = () if HAS_USER_KERNEL else (SIZE,)
kernel.run(torch.zeros(SIZE), torch.zeros(SIZE), *sizes, stream=0)
report(
    compiled=sum(compiled_here),
    benchmarked=benchmarked,
    block=kernel.launchers[0].config.kwargs["XBLOCK"],
    launched=fake_gpu.launched,
    lookup_requests=len(lookup_requests),
    touched=touched,
    filename=kernel.filename,
)
