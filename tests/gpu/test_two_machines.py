"""Real launches on a real GPU: what one machine compiled and tuned, the next does not."""

import importlib.util
import shutil
import subprocess

import pytest


def has_gpu():
    if not (shutil.which("nvidia-smi") and importlib.util.find_spec("triton")):
        return False
    return "GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU and Triton")

PRELUDE = """
import hashlib
import triton
import triton.language as tl
from torch._inductor.runtime.benchmarking import benchmarker

timed = []
benchmark_gpu = benchmarker.benchmark_gpu
benchmarker.benchmark_gpu = lambda *a, **k: timed.append(1) or benchmark_gpu(*a, **k)
torch.manual_seed(0)

def finish(result, expected):
    digest = hashlib.sha256(result.detach().float().cpu().numpy().tobytes()).hexdigest()
    report(torch.allclose(result, expected, atol=0.05, rtol=0.05), timed=len(timed), digest=digest)
"""
TRAINING = """
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.LayerNorm(256))
model.to("cuda", torch.bfloat16)
x = torch.randn(512, 256, device="cuda", dtype=torch.bfloat16)
compiled = torch.compile(model, mode=sys.argv[1])
for _ in range(3):  # a CUDA graph is warmed up, recorded, then replayed
    model.zero_grad()
    y = compiled(x)
    result = y.detach().clone()
    y.float().square().mean().backward()
finish(result, model(x))
"""
MUTATION = """
@torch.compile(mode="reduce-overhead")
def advance(state, x):
    return state.add_(x.cos()).sin()

state, x = torch.zeros(4096, device="cuda"), torch.randn(4096, device="cuda")
torch._dynamo.mark_static_address(state)
for _ in range(4):
    advance(state, x)
finish(state, 4 * x.cos())
"""
USER_KERNEL = """
def do_bench(launch, quantiles):
    timed.append(1)
    return triton.testing.do_bench(launch, warmup=1, rep=5, quantiles=quantiles)

options = {} if sys.argv[1] == "compiled" else {"do_bench": do_bench}

@triton.autotune([triton.Config({"TILE": n}) for n in (128, 1024)], key=["size"], **options)
@triton.jit
def triple(values, out, size, TILE: tl.constexpr):
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + places, 3 * tl.load(values + places, places < size), places < size)

def function(x):
    out = torch.empty_like(x)
    size = x.numel()
    triple[lambda meta: (triton.cdiv(size, meta["TILE"]),)](x, out, size)
    return out

x = torch.randn(100_000, device="cuda")
finish((torch.compile(function) if sys.argv[1] == "compiled" else function)(x), 3 * x)
"""
JOBS = {
    "default": (TRAINING, "default"),
    "max-autotune": (TRAINING, "max-autotune"),
    "reduce-overhead": (TRAINING, "reduce-overhead"),
    "mutated input": (MUTATION,),
    "user kernel": (USER_KERNEL, "compiled"),
    "plain triton": (USER_KERNEL, "eager"),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_fresh_machine_compiles_and_benchmarks_nothing(name, machine):
    program, *args = JOBS[name]
    first, second = (
        machine(forked=False).run(PRELUDE + program, *args, COMPILE_CACHE_NAMESPACE=machine.job)
        for _ in range(2)
    )
    assert first.correct
    assert first.outcomes("triton").get("triton miss")
    if name in ("max-autotune", "user kernel", "plain triton"):
        assert first.report["timed"]
    assert {event["outcome"] for event in second.events()} == {"hit"}, second.events()
    assert second.outcomes("triton_helper").get("triton_helper hit")
    assert (second.report["timed"], second.report["digest"]) == (0, first.report["digest"])
    assert first.warnings == second.warnings == []
