"""Changes one piece of Python state at random between machines, and compares each with eager."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from benchmarks.proxy import LOOPBACK
from benchmarks.servers import embedded_server
from tests.frames import differential
from tests.support.machines import Machine, base_environment

TRIALS_PER_PROCESS = 20


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    trials = differential.drawn(options.seed, options.trials)
    rows = []
    with tempfile.TemporaryDirectory(prefix="differential-") as folder, embedded_server() as port:
        environment = base_environment(folder) | {"COMPILE_CACHE_URL": f"http://{LOOPBACK}:{port}"}
        folders = (Path(folder, str(number)) for number in itertools.count())
        for start in range(0, len(trials), TRIALS_PER_PROCESS):
            batch = trials[start : start + TRIALS_PER_PROCESS]
            rows += differential.compare(lambda: Machine(next(folders), environment), batch)
            print(f"{len(rows)} of {len(trials)} trials", file=sys.stderr)
    results = list(zip(trials, rows, strict=True))
    wrong = [trial for trial, row in results if not all(side["right"] for side in row.values())]
    stored = [row for trial, row in results if differential.is_stored(trial)]
    hits = sum(row["same"]["outcomes"] == ["hit"] for row in stored)
    print("| Trials | Results that differ from eager | Unchanged, storable trials that hit |")
    print(f"|--:|--:|--:|\n| {len(rows)} | {len(wrong)} | {hits} of {len(stored)} |")
    for trial, row in results:
        if differential.is_stored(trial) and row["same"]["outcomes"] != ["hit"]:
            print(f"Traced again: {trial['states']}, {trial['form']}: {row['same']['reasons']}")
    for trial in wrong:
        print(f"Wrong: {trial}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
