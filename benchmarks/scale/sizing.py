"""An estimate of what larger fleets need, by formula from one rank's measured cost."""

import math

from benchmarks.report import table
from benchmarks.scale.ranks import Cost, RankCost

FLEETS = (1_000, 10_000, 30_000, 100_000)
# Every rank fetches within the first time, and has also reported within the second.
FETCH_SECONDS = 30
REPORT_SECONDS = 120
UTILISATION = 0.5


def markdown(cost: RankCost) -> str:
    fetch, whole = cost.fetch, cost.fetch_and_report
    server_cores = max(fetch.server / FETCH_SECONDS, whole.server / REPORT_SECONDS)
    redis_cores = max(fetch.redis / FETCH_SECONDS, whole.redis / REPORT_SECONDS)
    rows = []
    for ranks in FLEETS:
        workers = math.ceil(ranks * server_cores / UTILISATION)
        rows.append(
            [
                f"{ranks:,}",
                str(workers),
                f"{math.ceil(ranks / workers):,}",
                f"{ranks * redis_cores:.0%}",
                f"{ranks * cost.bytes * 8 / FETCH_SECONDS / 1e9:.2f}",
            ]
        )
    header = ["Ranks", "Workers", "Connections a worker", "Of Redis's one core", "Egress (Gbit/s)"]
    return (
        f"An estimate. A rank's fetch of {cost.bytes / 1000:.0f} kB cost {_in_words(fetch)};\n"
        f"with its report, {_in_words(whole)}.\n\n{table(header, rows)}"
    )


def _in_words(cost: Cost) -> str:
    return (
        f"{cost.server * 1000:.2f} ms of a worker's CPU and {cost.redis * 1000:.2f} ms of Redis's"
    )
