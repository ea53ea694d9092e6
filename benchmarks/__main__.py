"""Runs the benchmark: Markdown on stdout, progress on stderr."""

import json
import os
import platform
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version

from benchmarks.environment import InstallFailed
from benchmarks.machine import JobFailed
from benchmarks.options import Options, parse_options
from benchmarks.peers import Contest, Peer
from benchmarks.report import depth_verdict, markdown
from benchmarks.results import Results
from benchmarks.servers import ServerFailed
from benchmarks.workloads import Workload


def run_rounds(
    workload: Workload, options: Options, results: Results, after_run: Callable[[], None]
) -> None:
    def log(message: str) -> None:
        print(f"{workload.name}: {message}", file=sys.stderr)

    with closing(Contest(workload, log)) as contest:
        # Every peer runs once in a round, so that a noisy minute does not fall on one alone.
        for round_number in range(1, options.repeats + 1):
            for peer in options.peers:
                if round_number > options.rounds_of(peer):
                    continue
                if peer in (Peer.REDIS, Peer.MEGA_CACHE) and not workload.has_remote_rivals:
                    continue
                run = contest.run(peer)
                results.runs.setdefault(peer, []).append(run)
                results.stock_losses = contest.stock_losses
                log(
                    f"round {round_number} of {options.repeats}, {peer.value}: "
                    f"{run.first_step_seconds:.2f} s, {run.builds} builds"
                )
                after_run()


def main() -> int:
    options = parse_options()
    host = (
        f"torch {version('torch')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )
    every_result: list[Results] = []

    def save() -> None:
        if options.json:
            document = {"host": host, "workloads": [asdict(results) for results in every_result]}
            options.json.write_text(json.dumps(document, indent=1) + "\n")

    runs = f"{options.repeats}, and of those that build: {options.slow_repeats}"
    print(f"{host}. Runs of each peer: {runs}. Figures are medians.", flush=True)
    failed = False
    for workload in options.workloads:
        results = Results(workload.name, on_gpu=workload.on_gpu)
        every_result.append(results)
        try:
            run_rounds(workload, options, results, after_run=save)
        except (InstallFailed, JobFailed, ServerFailed) as error:
            print(f"{workload.name}: cut short, because {error}", file=sys.stderr)
            failed = True
        print(f"\n{markdown(results)}", flush=True)
        failed |= any(results.losses_identical(peer) is False for peer in results.runs)
    if depth := depth_verdict(every_result):
        print(f"\n{depth}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
