"""Trains one model on two fresh machines that share nothing but a cache server: `make demo`."""

import json
import sys
import textwrap
from pathlib import Path

from benchmarks.machine import JobFailed, fresh_machine
from benchmarks.servers import ServerFailed, embedded_server

TRAINING_SCRIPT = Path(__file__).with_name("train_llama.py")


def train_on_fresh_machine(url: str) -> tuple[float, list[float]]:
    with fresh_machine() as machine:
        job = machine.run([TRAINING_SCRIPT], {"COMPILE_CACHE_URL": url})
    report = json.loads(job.stdout.splitlines()[-1])
    seconds, losses = report["first_step_seconds"], report["losses"]
    print(textwrap.indent(job.stderr, "  "), end="")  # holds the client's summary
    print(f"  first step after {seconds:.1f} s; the whole process took {job.seconds:.1f} s")
    print("  losses:", *(f"{loss:.6f}" for loss in losses))
    return seconds, losses


def main() -> int:
    with embedded_server() as port:
        url = f"http://127.0.0.1:{port}"
        print(f"Training a small Llama twice, with COMPILE_CACHE_URL={url}.")
        print("Each machine starts with empty home, temporary and cache folders.")
        print("\nMachine 1 finds the cache empty and compiles (about a minute).", flush=True)
        cold_seconds, cold_losses = train_on_fresh_machine(url)
        print("\nMachine 2 runs the same script.", flush=True)
        cached_seconds, cached_losses = train_on_fresh_machine(url)

    identical = cached_losses == cold_losses
    print(
        f"\nTime to first step: {cold_seconds:.1f} s on machine 1, {cached_seconds:.1f} s on "
        f"machine 2, a speed-up of {cold_seconds / cached_seconds:.1f}x."
    )
    print("The losses are identical, bit for bit." if identical else "The losses DIFFER.")
    return 0 if identical else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (JobFailed, ServerFailed) as error:
        sys.exit(f"The demo stopped, because {error}")
