"""The benchmark's command line."""

import argparse
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import Peer
from benchmarks.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class Options:
    workloads: list[Workload]
    peers: list[Peer]
    repeats: int
    json: Path | None
    slow_repeats: int

    def rounds_of(self, peer: Peer) -> int:
        builds = peer in (Peer.NO_CACHE, Peer.COLD, Peer.REDIS, Peer.MEGA_CACHE, Peer.VERIFY)
        return self.slow_repeats if builds else self.repeats


def parse_options(arguments: Sequence[str] | None = None) -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Times a job's first step with this cache and with PyTorch's own.",
    )
    names = {"workload": list(WORKLOADS), "peer": [peer.value for peer in Peer]}
    defaults = {"workload": "those on the CPU", "peer": "all but verify"}
    for noun, known in names.items():
        parser.add_argument(
            f"--{noun}s",
            nargs="+",
            action="extend",
            metavar="NAME",
            help=f"any of {', '.join(known)} (default: {defaults[noun]})",
        )
    parser.add_argument("--repeats", type=int, default=3, help="runs of each peer (default: 3)")
    parser.add_argument(
        "--slow-repeats", type=int, help="fewer runs of the peers that build (default: --repeats)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run here")
    given = parser.parse_args(arguments)

    try:
        on_cpu = [name for name, workload in WORKLOADS.items() if not workload.on_gpu]
        workloads = choose("workload", given.workloads or on_cpu, names["workload"])
        rivals = [peer.value for peer in Peer if peer is not Peer.VERIFY]
        peers = [Peer(name) for name in choose("peer", given.peers or rivals, names["peer"])]
    except ValueError as error:
        parser.error(str(error))
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    slow_repeats = given.repeats if given.slow_repeats is None else given.slow_repeats
    if not 1 <= slow_repeats <= given.repeats:
        parser.error("--slow-repeats must be from 1 to --repeats")
    if given.json and (given.json.is_dir() or not given.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, not {given.json}")
    for peer, program in ((Peer.REDIS, "redis-server"), (Peer.BUCKET, "weed")):
        if peer in peers and not shutil.which(program):
            parser.error(
                f"{program} is not on PATH: install it, or leave {peer.value} out of --peers"
            )
    chosen = [WORKLOADS[name] for name in workloads]
    return Options(chosen, peers, given.repeats, given.json, slow_repeats)


def choose(noun: str, typed: list[str], known: list[str]) -> list[str]:
    """The known names that were typed, in their own order, however they were spelt."""
    words = " ".join(typed).replace(",", " ").split()
    for word in words or [""]:
        if _plain(word) not in map(_plain, known):
            raise ValueError(f"there is no {noun} {word!r}: choose from {', '.join(known)}")
    return [name for name in known if _plain(name) in map(_plain, words)]


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())
