"""One run of one workload on one machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.compiler import CountingCompiler
from benchmarks.environment import environment_of
from benchmarks.machine import Machine
from benchmarks.proxy import Traffic
from benchmarks.workloads import Workload

_OBSERVER = Path(__file__).with_name("observe.py")


@dataclass
class Run:
    first_step_seconds: float
    process_seconds: float
    steady_seconds: float | None  # None if the workload cannot repeat its step
    losses: list[float]
    graphs_compiled: int
    builds: int
    peak_memory_bytes: int
    client: dict[str, float] | None  # compile_cache.stats(), where the client was on
    traffic: Traffic = field(default_factory=Traffic)
    kernels_timed: int = 0  # by Inductor's autotuning on a GPU
    frames_traced: int = 0
    not_hits: list[str] = field(default_factory=list)  # each with the client's reason


def measure(
    workload: Workload,
    machine: Machine,
    compiler: CountingCompiler,
    variables: Mapping[str, str] | None = None,
    observer_options: Sequence[str | Path] = (),
    *,
    eager: bool = False,
) -> Run:
    """Times and memory are those of the worst rank, and counts are summed over the ranks."""
    environment = environment_of(workload)
    arguments = [workload.script, *workload.arguments, *["--eager"] * eager]
    builds_before = compiler.builds()
    jobs = machine.run_ranks(
        workload.ranks,
        [_OBSERVER, "--reports", machine.root, *observer_options, *arguments],
        {**environment.variables, **compiler.variables, **(variables or {})},
        environment.python,
    )
    ranks = [
        json.loads(job.stdout.splitlines()[-1])
        | json.loads((machine.root / f"observed-{rank}.json").read_text())
        for rank, job in enumerate(jobs)
    ]

    def each(figure: str) -> list[Any]:
        return [rank[figure] for rank in ranks]

    return Run(
        first_step_seconds=max(each("seconds")),
        process_seconds=max(job.seconds for job in jobs),
        steady_seconds=ranks[0]["steady_seconds"] and max(each("steady_seconds")),
        losses=[loss for losses in each("losses") for loss in losses],
        graphs_compiled=sum(
            counters.get(f"fxgraph_cache_{outcome}", 0)
            for counters in each("fx")
            for outcome in ("miss", "bypass")
        ),
        builds=compiler.builds() - builds_before,
        peak_memory_bytes=max(each("peak_memory_bytes")),
        client=ranks[0]["client"] and _joined(each("client")),
        kernels_timed=sum(each("kernels_timed")),
        frames_traced=sum(each("frames_traced")),
        not_hits=sorted({line for lines in each("not_hits") for line in lines}),
    )


def _joined(stats: list[dict[str, float]]) -> dict[str, float]:
    return {
        name: (max if name.endswith("_seconds") else sum)(rank[name] for rank in stats)
        for name in stats[0]
    }
