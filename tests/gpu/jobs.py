"""Small GPU jobs: `jobs.py NAME [ARGUMENT]`. Each makes a step, and a way to check its result."""

import gc
import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
import triton
import triton.language as tl
from torch._inductor.runtime.benchmarking import benchmarker
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from tests.support.report import report

HALF = {"device": "cuda", "dtype": torch.bfloat16}
# A CUDA graph is warmed up, recorded, and then replayed.
WARM_UP_STEPS = 3

timings, assemblies = [], []


def training(mode):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
    compiled = torch.compile(model.to(**HALF), mode=mode)

    def step(x):
        model.zero_grad()
        result = compiled(x)
        kept = result.detach().clone()
        result.float().square().mean().backward()
        return kept

    return step, model, lambda: torch.randn(64, 64, **HALF)


def inference(function, mode, *shape, **options):
    return (
        torch.compile(function, mode=mode),
        function,
        lambda: torch.randn(shape, **options or HALF),
    )


def reduction(mode="default"):
    return inference(lambda x: (x * 2).sum(1), mode, 64, 4096, device="cuda")


def matmul(mode):
    return inference(lambda x: (x @ x).relu().cumsum(0)[1:].sin(), mode, 16, 16, **HALF)


def attention():
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q, is_causal=True) * 2

    if "STAND_IN_TRACES" in os.environ:  # on which cuDNN finds no plan
        torch.backends.cuda.enable_cudnn_sdp(False)
    return inference(attend, "default", 2, 4, 128, 64, **HALF)


def autocast():
    def mixed(x):
        with torch.autocast("cuda", torch.bfloat16):
            return (x @ x.T).softmax(-1)

    return inference(mixed, "default", 64, 32, device="cuda")


@triton.autotune([triton.Config({"TILE": tile}) for tile in (128, 1024)], key=["size"])
@triton.jit
def triple_kernel(values, out, size, TILE: tl.constexpr):
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + places, 3 * tl.load(values + places, places < size), places < size)


def triple(x: torch.Tensor) -> torch.Tensor:
    out, size = torch.empty_like(x), x.numel()
    triple_kernel[lambda meta: (triton.cdiv(size, meta["TILE"]),)](x, out, size)
    return out


def user_kernel(form):
    if form == "operator":
        operator = torch.library.custom_op("job::triple", triple, mutates_args=())
        operator.register_fake(torch.empty_like)
        step = torch.compile(lambda x: operator(x + 0.5) - 1.5, mode="reduce-overhead")
    else:
        step = torch.compile(triple) if form == "compiled" else triple
    return step, lambda x: 3 * x, lambda: torch.randn(10_000, device="cuda")


def mutation():
    state = torch.zeros(4096, device="cuda")
    torch._dynamo.mark_static_address(state)
    advance = torch.compile(lambda x: state.mul_(0).add_(x.cos()).sin(), mode="reduce-overhead")
    return advance, lambda x: x.cos().sin(), lambda: torch.randn(4096, device="cuda")


def random_and_constant():
    """Inductor's code names the device for a generator, a fallback and a constant."""
    layer = torch.nn.Linear(64, 64).cuda()

    def noisy(x):
        y = checkpoint(lambda t: F.dropout(layer(t)).sort()[0], x, use_reentrant=False)
        steps = torch.tensor([float(n) for n in range(64)], device=x.device)
        return x + steps + 0 * (y + torch.randperm(64, device=x.device))

    compiled = torch.compile(noisy)

    def step(x):
        (result := compiled(x)).sum().backward()
        return result.detach()

    return step, noisy, lambda: torch.randn(64, 64, device="cuda")


def optimizer():
    weight = torch.nn.Parameter(torch.zeros(4096, device="cuda"))
    advance = torch.compile(torch.optim.AdamW([weight], lr=torch.tensor(0.0)).step)

    def step(x):
        weight.grad = x.clone()
        advance()
        return x + weight.detach()

    return step, lambda x: x, lambda: torch.randn(4096, device="cuda")


def traced():
    """What the stand-in driver has seen this process do. Nothing on a real GPU."""
    if not (folder := os.environ.get("STAND_IN_TRACES")):
        return []
    return Path(folder, str(os.getpid())).read_text().splitlines()


def count_timings_and_assemblies():
    benchmark = benchmarker.benchmark_gpu
    benchmarker.benchmark_gpu = lambda *a, **k: timings.append(1) or benchmark(*a, **k)
    do_bench = triton.testing.do_bench
    triton.testing.do_bench = lambda *a, **k: timings.append(1) or do_bench(*a, **k | {"rep": 1})

    def audit(event, arguments):
        if event == "subprocess.Popen" and "--gpu-name" in str(arguments[1]):
            assemblies.append(1)

    sys.addaudithook(audit)


def main(name, *arguments):
    count_timings_and_assemblies()
    if "LOCAL_RANK" in os.environ:
        dist.init_process_group("gloo")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    elif "GPU" in os.environ:
        torch.cuda.set_device(int(os.environ["GPU"]))
    torch.manual_seed(0)
    step, reference, make_input = globals()[name](*arguments)
    gc.disable()  # a tensor that only a collection frees has been kept too long
    first = make_input()
    storage = StorageWeakRef(first.untyped_storage())
    step(first)
    del first
    is_kept = not storage.expired()
    x = make_input()
    for _ in range(WARM_UP_STEPS):
        step(x)
    before = len(traced())
    result = step(x).float().cpu()
    seen = traced()
    facts = {
        "launches": [line for line in seen[before:] if line.startswith("cubin")],
        "timings": len(timings) + seen.count("timing"),
        # Libraries try functions that the stand-in lacks, and do without them.
        "refusals": [line for line in seen if line.startswith("refused") and "lacks" not in line],
        "assemblies": len(assemblies),
        "contexts": [
            n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)
        ],
        "input_is_kept": is_kept,
        "values": None if seen else hashlib.sha256(str(result.tolist()).encode()).hexdigest(),
    }
    is_right = seen or torch.allclose(result, reference(x).float().cpu(), atol=0.05, rtol=0.05)
    report(is_right, **facts)


if __name__ == "__main__":
    main(*sys.argv[1:])
