"""What one machine compiled and tuned, the next launches as it is.

The stand-in driver shows which cubins are launched, with which grids. A real GPU shows the values.
"""

import json

import pytest

from tests.support.machines import ROOT

JOBS = ROOT / "tests/gpu/jobs.py"
TUNED = ["matmul max-autotune", "user_kernel compiled", "user_kernel operator", "user_kernel eager"]
OTHERS = ["training default", "training reduce-overhead", "mutation", "attention", "autocast"]
OTHERS += ["random_and_constant", "optimizer"]


def check_is_replayed(cold, fresh):
    assert (cold.correct, fresh.correct, cold.warnings, fresh.warnings) == (True, True, [], [])
    assert cold.report["launches"] or cold.report["values"]
    for fact in ("launches", "values"):
        assert fresh.report[fact] == cold.report[fact]
    assert (fresh.report["assemblies"], fresh.report["timings"]) == (0, 0)
    assert cold.report["refusals"] == fresh.report["refusals"] == []
    assert [(it["kind"], it["reason"]) for it in fresh.events() if it["outcome"] != "hit"] == []


@pytest.mark.parametrize("job", [*TUNED, *OTHERS])
def test_a_fresh_machine_compiles_and_benchmarks_nothing(job, gpu_machine, driver):
    cold, fresh = (gpu_machine().run(JOBS, *job.split()) for _ in range(2))
    assert cold.report["assemblies"]
    assert cold.report["timings"] or job not in TUNED
    check_is_replayed(cold, fresh)
    if driver:
        moved = gpu_machine().run(JOBS, *job.split(), GPU=5)
        check_is_replayed(cold, moved)
        assert (cold.report["contexts"], moved.report["contexts"]) == ([0], [5])
    if cold.report["input_is_kept"] or fresh.report["input_is_kept"]:
        stock = gpu_machine().run(JOBS, *job.split(), COMPILE_CACHE_MODE="off")
        assert stock.report["input_is_kept"]


def test_compile_workers_build_for_the_fleet(gpu_machine):
    workers = {"TORCHINDUCTOR_COMPILE_THREADS": 2, "TORCH_WARM_POOL": 1}
    job = f"""
        import runpy
        from torch._inductor.async_compile import AsyncCompile
        AsyncCompile.wakeup()
        AsyncCompile.wait_pool_ready()
        runpy.run_path("{JOBS}", run_name="__main__")
    """
    cold, fresh = (gpu_machine(forked=False).run(job, "reduction", **workers) for _ in range(2))
    assert (cold.report["assemblies"], "triton miss" in cold.outcomes()) == (0, True)
    check_is_replayed(cold, fresh)


def test_ranks_launch_alike_and_a_fresh_host_compiles_nothing(gpu_machine):
    cold, fresh = (gpu_machine(forked=False).run_ranks(JOBS, "reduction") for _ in range(2))
    assert len({json.dumps([run.report["launches"], run.report["values"]]) for run in cold}) == 1
    for first, second in zip(cold, fresh, strict=True):
        check_is_replayed(first, second)


def test_damaged_kernel_files_are_mended(gpu_machine):
    host = gpu_machine()
    cold = host.run(JOBS, "reduction")
    for folder in ("inductor", "triton"):
        for path in (host.folder / folder).rglob("*"):
            if path.is_file():
                path.write_bytes(b"")
    check_is_replayed(cold, host.run(JOBS, "reduction"))


def test_an_exported_mega_cache_holds_kernels_and_winners(gpu_machine, tmp_path):
    job = f"""
        import pathlib, runpy
        bundle = pathlib.Path("{tmp_path}/bundle")
        if is_loader := bundle.exists():
            torch.compiler.load_cache_artifacts(bundle.read_bytes())
        runpy.run_path("{JOBS}", run_name="__main__")
        if not is_loader:
            bundle.write_bytes(torch.compiler.save_cache_artifacts()[0])
    """
    cold = gpu_machine().run(JOBS, "reduction", "max-autotune-no-cudagraphs")
    exporter = gpu_machine().run(job, "reduction", "max-autotune-no-cudagraphs")
    loader = gpu_machine().run(
        job, "reduction", "max-autotune-no-cudagraphs", COMPILE_CACHE_MODE="off"
    )
    assert (bool(cold.report["timings"]), exporter.outcomes("frame")) == (True, {"frame hit": 1})
    assert (loader.report["timings"], loader.report["counters"].get("fxgraph_cache_miss")) == (
        0,
        None,
    )
    # PyTorch alone may build a winner that a search found again, with its own paths in it.
    grids = [[it.partition("grid")[2] for it in run.report["launches"]] for run in (cold, loader)]
    assert grids[0] == grids[1]
