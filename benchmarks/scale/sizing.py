"""An estimate of what larger fleets need, by formula from one rank's measured cost."""

import math

from benchmarks.report import _table
from benchmarks.scale.ranks import RankCost

FLEETS = (1_000, 10_000, 30_000, 100_000)
# Every rank starts within this time, and no core is to be busier than this.
WINDOW_SECONDS = 30
UTILISATION = 0.5


def markdown(cost: RankCost) -> str:
    rows = []
    for ranks in FLEETS:
        per_second = ranks / WINDOW_SECONDS
        workers = math.ceil(per_second * cost.server_seconds / UTILISATION)
        rows.append(
            [
                f"{ranks:,}",
                str(workers),
                f"{math.ceil(ranks / workers):,}",
                f"{per_second * cost.redis_seconds:.0%}",
                f"{per_second * cost.bytes * 8 / 1e9:.2f}",
            ]
        )
    header = ["Ranks", "Workers", "Connections a worker", "Of Redis's one core", "Egress (Gbit/s)"]
    return (
        f"An estimate for ranks that all start within {WINDOW_SECONDS} s. One rank cost "
        f"{cost.server_seconds * 1000:.2f} ms of a worker's CPU, "
        f"{cost.redis_seconds * 1000:.2f} ms of Redis's and {cost.bytes / 1000:.0f} kB.\n\n"
        f"{_table(header, rows)}"
    )
