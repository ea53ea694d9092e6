"""A GPU that is not there. Kernels are really compiled and really handed over, but never run.

Only the calls that would reach the driver are replaced. Triton's half imports no torch.
"""

import contextlib
import hashlib
import os
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

MODEL = os.environ.get("GPU_MODEL", "H100")
# The digest of each cubin that was launched.
launched = []


def _digest(cubin):
    return hashlib.sha256(cubin).hexdigest()


class Utils:
    def get_device_properties(self, device):
        return {"max_shared_mem": 232448, "mem_bus_width": {"H100": 5120, "H200": 6144}[MODEL]}

    def load_binary(self, name, cubin, shared, device):
        return 1, _digest(cubin), 32, 0, 1024

    def unload_module(self, module):
        pass


class Driver:
    utils = Utils()

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda x, y, z, stream, function, *rest: launched.append(function)


def plug_into_triton():
    triton.runtime.driver.set_active(Driver())


def plug_into_workers(triton_helpers):
    plug_into_triton()
    triton_helpers.set_driver_to_gpu = lambda: None


def plug_into_torch():
    import torch
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor import config, scheduler
    from torch._inductor.runtime import triton_helpers

    class StaticLauncher:
        @staticmethod
        def _load_kernel(path, name, shared, device):
            loaded = 1, _digest(Path(path).read_bytes()), 32, 0
            return loaded[1:] if torch.__version__ < "2.13" else loaded

        @staticmethod
        def _launch_kernel(function, *rest):
            assert function is not None, "the kernel was unloaded"
            launched.append(function)

        @staticmethod
        def _unload_kernel(module):
            pass

    properties = SimpleNamespace(
        name=MODEL,
        gcnArchName=MODEL,
        major=9,
        minor=0,
        multi_processor_count=132,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=2048,
        max_threads_per_block=1024,
        shared_memory_per_block_optin=232448,
        warp_size=32,
        total_memory=80 << 30,
    )
    answers = {
        "get_device_properties": properties,
        "get_device_capability": (9, 0),
        "get_compute_capability": 90,
        "current_device": 0,
        "exchange_device": 0,
        "maybe_exchange_device": 0,
        "synchronize": None,
        "get_raw_stream": 0,
    }
    for name, answer in answers.items():
        for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
            if hasattr(owner, name):
                setattr(owner, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.device = CudaInterface.device = lambda device: contextlib.nullcontext()
    torch._C._StaticCudaLauncher = StaticLauncher
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    torch.utils._triton.has_triton = scheduler.has_triton = lambda **_: True
    plug_into_workers(triton_helpers)
    # Their patterns are traced on a real GPU.
    config.pattern_matcher = config.use_joint_graph_passes = False
    config.compile_threads = 1


def compile_for_gpu(function, *shapes, index=0):
    """Takes `function` through Dynamo, AOTAutograd and Inductor. Returns the generated module."""
    import torch
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.compile_fx import compile_fx

    modules, load = [], PyCodeCache.load_by_key_path

    def load_and_note(*args, **kwargs):
        modules.append(load(*args, **kwargs))
        return modules[-1]

    PyCodeCache.load_by_key_path = load_and_note

    def backend(gm, inputs):
        compile_fx(gm, inputs)
        return lambda *inputs: inputs[:1]

    with torch._subclasses.FakeTensorMode():
        inputs = [torch.empty(shape, device=f"cuda:{index}") for shape in shapes]
    torch.compile(function, backend=backend, fullgraph=True)(*inputs)
    return next(module for module in reversed(modules) if hasattr(module, "call"))
