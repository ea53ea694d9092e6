"""Inductor's Triton kernels and choices, compiled for a GPU that is not there, and on the CPU."""

import json
import shlex
import sys

import pytest

from tests.triton.programs import INDUCTOR

CPU_MATMUL = """
torch._inductor.config.max_autotune_gemm_backends = "ATEN,CPP"
finish = getattr(torch, sys.argv[1])
function = lambda a, b: finish(torch.bmm(a, b))
a, b = torch.randn(2, 2, 32, 32)
with torch.no_grad():
    result = torch.compile(function, options={"max_autotune": True})(a, b)
report(torch.allclose(result, function(a, b), atol=1e-4))
"""
BETWEEN_GRAPH_BREAKS = """
import triton
import triton.language as tl
from tests.triton import fake_gpu

fake_gpu.plug_into_triton()

@triton.autotune([triton.Config({"TILE": n}) for n in (16, 32)], [], do_bench=lambda *_, **__: 1.0)
@triton.jit
def fill(x, TILE: tl.constexpr):
    tl.store(x + tl.arange(0, TILE), 1.0)

@torch.compiler.disable(recursive=False)
def launch(x):
    fill[(1,)](x)

torch.compile(lambda x: launch(x + 1), backend="eager")(torch.ones(32))
traced = {seen().co_filename for seen in torch._dynamo.convert_frame.input_codes.seen if seen()}
report(len(fake_gpu.launched) == 1, traced=sorted(traced))
"""


@pytest.mark.without_frames
def test_dynamo_does_not_trace_a_lookup_that_falls_between_graph_breaks(triton_machine):
    run = triton_machine(forked=True).run(BETWEEN_GRAPH_BREAKS)
    assert (run.correct, run.outcomes()) == (True, {"autotune miss": 1, "triton miss": 1})
    assert any("/triton/runtime/" in file for file in run.report["traced"])
    ours = {file.partition("/compile_cache/")[2] for file in run.report["traced"]}
    assert ours <= {"", "hooks/triton/dynamo_disable.py", "hooks/triton/kernels.py"}


@pytest.mark.without_frames
def test_a_user_kernel_hits_in_any_order_of_registration_and_misses_on_an_edit(triton_machine):
    def run(*args):
        return triton_machine(forked=True).run(INDUCTOR, "--user-kernel", *args)

    first = run("adds")
    second = run("adds", "--registered-before", 2, "--fastest", 256)
    assert second.outcomes() == {
        "aot hit": 1,
        "fx hit": 1,
        "triton_helper hit": 1,
        "autotune hit": 1,
    }
    assert second.report["lookup_requests"] == 1
    assert (second.report["compiled"], second.report["benchmarked"]) == (0, [])
    assert second.report["launched"] == first.report["launched"]

    edited = run("multiplies")
    assert edited.graphs == {"aot miss": 1, "fx miss": 1}
    assert edited.outcomes("triton", "autotune") == {"triton miss": 2, "autotune miss": 1}
    assert edited.report["launched"] != first.report["launched"]
    assert run("adds-and-zeroes").graphs == {"aot miss": 1, "fx miss": 1}


def test_a_rank_that_publishes_second_takes_the_first_winner_of_its_gpu_model(triton_machine):
    rival = triton_machine().environment
    folders = [f"{name}={rival[name]}" for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")]
    job = sys.executable, str(INDUCTOR), "--gpu=1", "--fastest=256"
    command = shlex.join(["env", *folders, *job])
    run = triton_machine(forked=True).run(INDUCTOR, "--fastest", 128, "--meanwhile", command)
    assert (sorted(run.report["benchmarked"]), run.report["block"]) == ([128, 256], 256)
    assert run.outcomes("autotune") == {"autotune miss": 1}
    assert run.report["launched"] == json.loads(run.stdout.splitlines()[0])["launched"]
    assert run.warnings == []

    other = triton_machine(forked=True).run(INDUCTOR, "--fastest", 128, GPU_MODEL="H200")
    assert (other.report["block"], other.outcomes("autotune")) == (128, {"autotune miss": 1})


def test_pytorchs_switch_turns_every_layer_off(triton_machine):
    run = triton_machine(forked=True).run(INDUCTOR, "--caches-off")
    assert run.outcomes("triton", "autotune") == {"triton bypass": 2, "autotune bypass": 1}
    assert (run.report["compiled"], run.report["lookup_requests"]) == (2, 0)


def test_another_graph_reuses_the_timings_of_a_matrix_product_on_the_cpu(machine):
    first = machine().run(CPU_MATMUL, "relu")
    assert first.correct
    assert first.outcomes("autotune") == {"autotune miss": 1}
    assert first.report["counters"]["select_algorithm_autotune"] == 1
    second = machine().run(CPU_MATMUL, "abs")
    assert second.correct
    assert second.outcomes("fx", "autotune") == {"fx miss": 1, "autotune hit": 1}
    assert "select_algorithm_autotune" not in second.report["counters"]
