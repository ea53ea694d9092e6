"""One run of one workload on one machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.compiler import CountingCompiler
from benchmarks.machine import Machine
from benchmarks.proxy import Traffic
from benchmarks.workloads import Workload

_OBSERVER = Path(__file__).with_name("observe.py")


@dataclass
class Run:
    first_step_seconds: float
    process_seconds: float
    steady_seconds: float
    losses: list[float]
    graphs_compiled: int
    builds: int
    peak_memory_bytes: int
    client: dict[str, float] | None  # compile_cache.stats(), where the client was on
    traffic: Traffic = field(default_factory=Traffic)
    kernels_timed: int = 0  # by Inductor's autotuning on a GPU
    frames_traced: int = 0


def measure(
    workload: Workload,
    machine: Machine,
    compiler: CountingCompiler,
    variables: Mapping[str, str] | None = None,
    observer_options: Sequence[str | Path] = (),
) -> Run:
    report = machine.root / "observed.json"
    builds_before = compiler.builds()
    job = machine.run(
        [_OBSERVER, "--report", report, *observer_options, workload.script, *workload.arguments],
        {**compiler.variables, **(variables or {})},
    )
    printed = json.loads(job.stdout.splitlines()[-1])
    observed = json.loads(report.read_text())
    return Run(
        first_step_seconds=printed["seconds"],
        process_seconds=job.seconds,
        steady_seconds=printed["steady_seconds"],
        losses=printed["losses"],
        graphs_compiled=sum(
            printed["fx"].get(f"fxgraph_cache_{outcome}", 0) for outcome in ("miss", "bypass")
        ),
        builds=compiler.builds() - builds_before,
        peak_memory_bytes=observed["peak_memory_bytes"],
        client=observed["client"],
        kernels_timed=observed["kernels_timed"],
        frames_traced=observed["frames_traced"],
    )
