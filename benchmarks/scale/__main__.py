"""python -m benchmarks.scale [PART ...]"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import (
    blobs,
    figures,
    growth,
    history,
    lookups,
    outage,
    ranks,
    sizing,
    tenants,
)
from benchmarks.scale.load import LoadFailed
from benchmarks.scale.stack import Stack
from compile_cache.protocol.limits import MAX_BLOB_BYTES, MIB
from tests.support.servers import seaweedfs

PARTS = ("lookups", "downloads", "ranks", "growth", "memory", "outage", "tenants", "history")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default"
    )
    parser.add_argument("--seconds", type=int, default=2, help="of each round of load")
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--entries", type=int, default=1_000_000, help="in the large index")
    parser.add_argument("--stored-entries", type=int, default=100_000, help="in the outage")
    parser.add_argument("--blob-mib", type=int, default=MAX_BLOB_BYTES // MIB)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if (
        min(options.seconds, options.ranks, options.blob_mib) < 1
        or min(options.entries, options.stored_entries) < growth.SMALL_INDEX
    ):
        parser.error(f"numbers must be positive, and entries at least {growth.SMALL_INDEX}")
    if absent := [
        name for name in ("redis-server", "weed", "wrk", "nginx") if not shutil.which(name)
    ]:
        parser.error(f"not on PATH: {', '.join(absent)}; `make bench-scale` gets them")
    return options


def main() -> None:
    options = parse_options()
    found, notes = [], []
    with (
        tempfile.TemporaryDirectory(prefix="scale-") as folder,
        seaweedfs(Path(folder, "s3")) as s3,
    ):
        stack = Stack(Path(folder), s3)
        for part in dict.fromkeys(options.parts or PARTS):
            print(f"Measuring {part}", file=sys.stderr)
            if part == "lookups":
                found += lookups.measure(stack, options.seconds)
            elif part == "downloads":
                found += blobs.measure_downloads(stack, options.seconds)
            elif part == "ranks":
                figure, cost = ranks.measure(stack, options.ranks)
                found.append(figure)
                notes.append(sizing.markdown(cost))
            elif part == "growth":
                figure, entry_bytes = growth.measure(stack, options.entries, options.seconds)
                found.append(figure)
                notes.append(f"An entry with one variant took {entry_bytes:,.0f} bytes of Redis.")
            elif part == "outage":
                found += outage.measure(stack, options.stored_entries)
            elif part == "tenants":
                found += tenants.measure(stack)
            elif part == "history":
                found += history.measure(stack)
            else:
                found += blobs.measure_memory(stack, options.blob_mib)
    print("\n\n".join([figures.markdown(found), *notes]))
    sys.exit(not all(figure.met for figure in found))


if __name__ == "__main__":
    try:
        main()
    except LoadFailed as error:
        sys.exit(str(error))
