"""Runs a workload as `python SCRIPT ...` would, and records what only its process can see.

All that a job has to do for a cache is done here, so that workloads know of none.
"""

import argparse
import atexit
import json
import os
import resource
import runpy
import sys
from pathlib import Path
from typing import Any

from wrapt import register_post_import_hook


def load_artifacts_on_compile(artifacts: Path) -> None:
    """Loads Mega-Cache inside the workload's timer, after the imports that no peer pays for."""
    import torch

    stock_compile = torch.compile

    def load_and_compile(model: Any = None, **options: Any) -> Any:
        # Libraries compile functions of their own while they are imported.
        if isinstance(model, torch.nn.Module):
            torch.compile = stock_compile
            if torch.compiler.load_cache_artifacts(artifacts.read_bytes()) is None:
                raise RuntimeError(f"PyTorch could not load {artifacts}")
        return stock_compile(model, **options)

    torch.compile = load_and_compile


def save_artifacts(artifacts: Path) -> None:
    import torch

    content, _ = torch.compiler.save_cache_artifacts()
    artifacts.write_bytes(content)


def note_gpu_timings() -> list[None]:
    """Grows by one for each. PyTorch's own counters will not do, as a graph hit replays them."""
    timings: list[None] = []

    def watch(benchmarking: Any) -> None:
        stock = benchmarking.benchmarker.benchmark_gpu

        def benchmark_gpu(*args: Any, **kwargs: Any) -> Any:
            timings.append(None)
            return stock(*args, **kwargs)

        benchmarking.benchmarker.benchmark_gpu = benchmark_gpu

    register_post_import_hook(watch, "torch._inductor.runtime.benchmarking")
    return timings


def note_traces() -> list[None]:
    """Grows by one each time that Dynamo starts to trace a frame."""
    traces: list[None] = []

    def watch(convert_frame: Any) -> None:
        stock = convert_frame.compile_frame

        def compile_frame(*args: Any, **kwargs: Any) -> Any:
            traces.append(None)
            return stock(*args, **kwargs)

        convert_frame.compile_frame = compile_frame

    register_post_import_hook(watch, "torch._dynamo.convert_frame")
    return traces


def client_stats() -> dict[str, float] | None:
    if "COMPILE_CACHE_URL" not in os.environ:
        return None
    import dataclasses

    import compile_cache

    stats = compile_cache.stats()
    values = {field.name: getattr(stats, field.name) for field in dataclasses.fields(stats)}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def not_hits() -> list[str]:
    if "COMPILE_CACHE_URL" not in os.environ:
        return []
    import compile_cache

    events = [event for event in compile_cache.stats().events if "hit" not in event.outcome]
    return [f"{it.kind} {it.outcome} in {it.function}: {it.reason}" for it in events]


def peak_memory_bytes() -> int:
    # The parent's wait4 would report the largest compiler process instead, if that is larger.
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--load-artifacts", type=Path)
    parser.add_argument("--save-artifacts", type=Path)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    sys.argv = [str(options.script), *options.arguments]
    sys.path[0] = str(options.script.parent)
    timings, traces = note_gpu_timings(), note_traces()
    if options.load_artifacts:
        load_artifacts_on_compile(options.load_artifacts)
    runpy.run_path(str(options.script), run_name="__main__")

    # The client's last uploads happen at exit, and belong in its time and memory.
    atexit._run_exitfuncs()
    report = {
        "peak_memory_bytes": peak_memory_bytes(),
        "client": client_stats(),
        "kernels_timed": len(timings),
        "frames_traced": len(traces),
        "not_hits": not_hits(),
    }
    rank = os.environ.get("RANK", "0")
    (options.reports / f"observed-{rank}.json").write_text(json.dumps(report))
    if options.save_artifacts:
        save_artifacts(options.save_artifacts)


if __name__ == "__main__":
    main()
