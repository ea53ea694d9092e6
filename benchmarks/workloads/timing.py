"""Times a workload, and prints the line of JSON that the benchmark reads."""

import json
import sys
import time
import timeit
from collections.abc import Callable


class Stopwatch:
    """Starts when it is made, which is just before the workload's `torch.compile`."""

    def __init__(self) -> None:
        self._start = time.perf_counter()

    def report(self, losses: list[float], again: Callable[[], object] | None = None) -> None:
        """Stops, then times five steady steps if the workload can take them."""
        seconds = time.perf_counter() - self._start
        steady = min(timeit.repeat(again, repeat=5, number=1)) if again else None
        # An eager job must not import Dynamo for this.
        utils = sys.modules.get("torch._dynamo.utils")
        counters = utils.counters["inductor"] if utils else {}
        report = {
            "seconds": round(seconds, 4),
            "steady_seconds": steady,
            "losses": losses,
            "graphs": utils.counters["stats"]["unique_graphs"] if utils else 0,
            "fx": {name: n for name, n in counters.items() if name.startswith("fxgraph_cache")},
        }
        print(json.dumps(report))
