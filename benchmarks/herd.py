"""Machines that start cold together: how much they build, and when the last one is done."""

import argparse
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.compiler import CountingCompiler
from benchmarks.machine import fresh_machine
from benchmarks.measure import Run, measure
from benchmarks.proxy import LOOPBACK
from benchmarks.servers import embedded_server
from benchmarks.workloads import WORKLOADS, Workload

MAX_BUILDS_RATIO = 1.3


@dataclass(frozen=True)
class Herd:
    runs: list[Run]
    builds: int
    seconds: float

    def total(self, counter: str) -> float:
        return sum(run.client[counter] for run in self.runs if run.client)


def start_together(workload: Workload, size: int, variables: Mapping[str, str]) -> Herd:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        compiler = CountingCompiler(folder, on_gpu=workload.on_gpu)
        machines = [stack.enter_context(fresh_machine()) for _ in range(size)]
        start = time.perf_counter()
        with ThreadPoolExecutor(size) as pool:
            runs = list(pool.map(lambda it: measure(workload, it, compiler, variables), machines))
        return Herd(runs, compiler.builds(), time.perf_counter() - start)


def on_empty_cache(workload: Workload, size: int) -> Herd:
    with embedded_server() as port:
        return start_together(workload, size, {"COMPILE_CACHE_URL": f"http://{LOOPBACK}:{port}"})


def report(one: Herd, herd: Herd, stock: Herd) -> bool:
    """Whether every target is met."""
    size = len(herd.runs)
    rows = {"1 machine": one, f"{size} machines": herd, f"{size} machines, no cache": stock}
    print("| Starting cold | Builds | Graphs compiled | All done after | Waited | Faults |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, each in rows.items():
        graphs = sum(run.graphs_compiled for run in each.runs)
        faults = each.total("errors") + each.total("timeouts")
        times = f"{each.seconds:.1f} s | {each.total('waited_seconds'):.1f} s"
        print(f"| {name} | {each.builds} | {graphs} | {times} | {faults:g} |")
    builds, seconds = herd.builds / one.builds, herd.seconds / stock.seconds
    agreeing = sum(run.losses == stock.runs[0].losses for run in herd.runs)
    targets = [
        (
            f"Builds, at most {MAX_BUILDS_RATIO} times one machine's",
            f"{builds:.2f}",
            builds <= MAX_BUILDS_RATIO,
        ),
        ("Time, less than with no cache", f"{seconds:.2f}", seconds < 1),
        ("Machines with stock PyTorch's loss", f"{agreeing} of {size}", agreeing == size),
    ]
    print("\n| Target | Measured | |\n|---|--:|---|")
    for target, measured, is_met in targets:
        print(f"| {target} | {measured} | {'met' if is_met else 'missed'} |")
    return all(is_met for _, _, is_met in targets)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.herd", description=__doc__)
    parser.add_argument("--workload", type=str.lower, choices=list(WORKLOADS), default="llama")
    parser.add_argument("--machines", type=int, default=4, help="(default: 4)")
    options = parser.parse_args()
    if options.machines < 2:
        parser.error("--machines must be at least 2")
    workload = WORKLOADS[options.workload]
    one = on_empty_cache(workload, 1)
    herd = on_empty_cache(workload, options.machines)
    stock = start_together(workload, options.machines, {})
    raise SystemExit(0 if report(one, herd, stock) else 1)


if __name__ == "__main__":
    main()
