"""A machine whose GPU or tools would give other kernels does not get the writer's."""

import pytest

from tests.client.programs import COLD
from tests.support.machines import ROOT

JOBS = ROOT / "tests/gpu/jobs.py"

WITH_ANOTHER_PTXAS = f"""
    import os, pathlib, runpy
    from triton.backends.nvidia.compiler import get_ptxas

    wrapper = pathlib.Path("ptxas").absolute()
    wrapper.write_text(f'#!/bin/sh\\nexec {{get_ptxas(90).path}} -O1 "$@"')
    wrapper.chmod(0o755)
    os.environ["TRITON_PTXAS_PATH"] = os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = str(wrapper)
    runpy.run_path("{JOBS}", run_name="__main__")
"""

BACKENDS = """
    library, ran = torch.library.Library("aten", "IMPL"), []
    for backend in ("cudnn", "flash"):
        def stop(*args, backend=backend, **keywords):
            ran.append(backend)
            raise LookupError
        library.impl(f"_scaled_dot_product_{backend}_attention", stop, "CUDA")

    def attend(q):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)

    q = torch.zeros(2, 4, 128, 64, device="cuda", dtype=torch.bfloat16)
    for function in (torch.compile(attend), attend):
        try: function(q)
        except LookupError: pass
    torch.compile(lambda x: x @ x.mT)(q)
    report(ran=ran)
"""


def test_other_tools_or_another_gpu_miss(gpu_machine, on_stand_in):
    gpu_machine().run(JOBS, "reduction")
    changes = [
        (WITH_ANOTHER_PTXAS, {}),
        (JOBS, {"DISABLE_PTXAS_OPT": 1}),
        (JOBS, {"STAND_IN_MULTIPROCESSORS": 60}),
        (JOBS, {"STAND_IN_CUDNN_PATCHES": 1}),
    ]
    for program, variables in changes:
        run = gpu_machine().run(program, "reduction", **variables)
        assert run.outcomes("frame", "aot", "fx") == COLD | {"frame miss": 1}, variables


@pytest.mark.parametrize("frames", ["on", "off"])
def test_attention_runs_the_backend_that_eager_does(gpu_machine, frames):
    cold, same, other = (
        gpu_machine().run(
            BACKENDS, TORCH_CUDNN_SDPA_DEPRIORITIZED=flag, COMPILE_CACHE_FRAMES=frames
        )
        for flag in (None, None, 1)
    )
    assert [len(set(run.report["ran"])) for run in (cold, same, other)] == [1, 1, 1]
    # The second graph is keyed after the first call has settled the order.
    assert same.graphs == {"aot hit": 2, "fx hit": 2}


# All but the last two functions can tell the GPUs apart, or need one in particular.
SEES_THE_INDEX = """
    import compile_cache

    torch.cuda.set_device(int(sys.argv[1]))
    widened = torch.compiler.allow_in_graph(lambda x: x.new_zeros(1 + x.device.index))
    functions = {
        "index": lambda x: x.new_zeros(1 + x.device.index),
        "number": lambda x: x.new_zeros(1 + x.get_device()),
        "current": lambda x: x.new_zeros(1 + torch.cuda.current_device()),
        "text": lambda x: (x + 1, f"on {x.device}"),
        "named": lambda x: torch.ones(2, device="cuda:0"),
        "numbered": lambda x: x.to(0) + 1,
        "made": lambda x: torch.ones(2, device=torch.device("cuda", 0)),
        "compared": lambda x: x.new_zeros(1 + (x.device == FIRST)),
        "in the graph": lambda x: widened(x),
        "returned": lambda x: (x + 1, x.device),
        "followed": lambda x: torch.ones(2, device=x.device),
    }
    FIRST, x, wrong, hits = torch.device("cuda", 0), torch.ones(2, device="cuda"), [], []

    def outline(result):
        leaves = torch.utils._pytree.tree_leaves(result)
        return [(it.shape, it.device) if torch.is_tensor(it) else it for it in leaves]

    for name, function in functions.items():
        wrong += [name] * (outline(torch.compile(function)(x)) != outline(function(x)))
        frames = [event for event in compile_cache.stats().events if event.kind == "frame"]
        hits += [name] * (frames[-1].outcome == "hit")
    report(wrong=wrong, misses=[name for name in functions if name not in hits], hits=hits)
"""


def test_code_that_can_tell_gpus_apart_is_not_moved(gpu_machine, on_stand_in):
    first, same, other = (gpu_machine().run(SEES_THE_INDEX, gpu).report for gpu in (0, 0, 3))
    assert first["wrong"] == same["wrong"] == other["wrong"] == []
    # Text that is made from a value may be a secret, and is never stored.
    assert (same["misses"], other["hits"]) == (["text"], ["returned", "followed"])


def test_a_float_that_varies_does_not_tie_a_graph_to_the_cpu(gpu_machine):
    program = """
        torch.set_num_threads(int(sys.argv[1]))
        scaled = torch.compile(lambda x, scale: x * scale)
        for scale in (0.5, 1.5, 2.5):
            scaled(torch.ones(64, device="cuda"), scale)
        report()
    """
    gpu_machine().run(program, 1)
    run = gpu_machine().run(program, 2)
    assert run.outcomes("frame", "aot", "fx") == {"frame hit": 2, "aot hit": 2, "fx hit": 2}


def test_a_users_kernel_is_checked_with_its_frame(gpu_machine):
    program = """
        import triton, triton.language as tl
        SCALE, TILE = tl.constexpr(int(sys.argv[1])), int(sys.argv[2])
        @triton.autotune([triton.Config({"TILE": TILE})], key=[])
        @triton.jit
        def kernel(values, TILE: tl.constexpr):
            places = values + tl.arange(0, TILE)
            tl.store(places, SCALE * tl.load(places))
        def direct(x: torch.Tensor) -> torch.Tensor:
            torch.library.wrap_triton(kernel)[(1,)](x := x.clone())
            return x
        operator = torch.library.triton_op("job::scaled", direct, mutates_args=())
        for function in (direct, lambda x: operator(x)):
            torch.compile(function)(torch.ones(64, device="cuda"))
        report()
    """
    runs = [gpu_machine().run(program, *it) for it in [(2, 64), (2, 64), (3, 64), (2, 32)]]
    outcomes = [run.outcomes("frame") for run in runs]
    assert outcomes == [{"frame miss": 2}, {"frame hit": 2}, {"frame miss": 2}, {"frame miss": 2}]
    assert ["fx hit" in run.graphs for run in runs] == [False, True, False, False]


def test_a_hit_with_cuda_graphs_does_not_import_the_compiler(gpu_machine):
    program = """
        from torch._dynamo.utils import counters
        weight = torch.ones(64, device="cuda", requires_grad=True)
        for function in (lambda x: x * 2, lambda x: (x * weight).sum()):
            compiled = torch.compile(function, mode="reduce-overhead")
            for _ in range(3):
                if (y := compiled(torch.ones(64, device="cuda"))).requires_grad:
                    y.backward()
                weight.grad = y = None
        manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
        heavy = [it for it in ("lowering", "compile_fx") if f"torch._inductor.{it}" in sys.modules]
        if sys.argv[1:]:
            torch.compile(lambda x: x - 1, mode="reduce-overhead")(torch.ones(64, device="cuda"))
        report(heavy=heavy, recorded=manager.new_graph_id().id)
    """
    cold = gpu_machine().run(program)
    fresh, longer = (gpu_machine(forked=False).run(program, *more) for more in ((), ("more",)))
    assert (fresh.report["heavy"], fresh.report["recorded"]) == ([], cold.report["recorded"])
    assert cold.report["recorded"] == 3
    assert "leaked" not in fresh.stderr
    assert (longer.outcomes("frame"), longer.warnings) == ({"frame hit": 2, "frame miss": 1}, [])
    # What was compiled after those hits has the key that a job without shortcuts makes.
    stock = gpu_machine(forked=False).run(program, "more", COMPILE_CACHE_SHORTCUTS="off")
    assert stock.outcomes("frame") == {"frame hit": 3}
