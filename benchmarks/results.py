"""The runs of one workload, and the figures drawn from them."""

import statistics
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.measure import Run
from benchmarks.peers import Peer

MEGABYTE = 1e6


@dataclass
class Results:
    workload: str
    runs: dict[Peer, list[Run]] = field(default_factory=dict)
    stock_losses: list[float] | None = None  # of the first run with no cache, if there was one
    on_gpu: bool = False

    def median(self, peer: Peer, figure: Callable[[Run], float]) -> float:
        return statistics.median(figure(run) for run in self.runs[peer])

    def losses_identical(self, peer: Peer) -> bool | None:
        """Whether every run matches stock PyTorch bit for bit; None with nothing to compare."""
        if self.on_gpu:
            return self._fresh_matches_cold() if peer is Peer.FRESH else None
        # Compiled code rounds differently from eager's.
        if self.stock_losses is None or peer is Peer.EAGER:
            return None
        return all(_bits(run.losses) == _bits(self.stock_losses) for run in self.runs[peer])

    def _fresh_matches_cold(self) -> bool | None:
        """Two jobs that autotune apart may round differently, so stock PyTorch is no yardstick."""
        if Peer.COLD not in self.runs:
            return None
        rounds = zip(self.runs[Peer.COLD], self.runs[Peer.FRESH], strict=False)
        return all(_bits(cold.losses) == _bits(fresh.losses) for cold, fresh in rounds)


def _bits(losses: list[float]) -> bytes:
    return struct.pack(f"{len(losses)}d", *losses)
