"""What a dead, silent or distant server costs a cold job, beside the same job with no cache."""

import argparse
import socket
import statistics
import sys
import uuid
from pathlib import Path

from benchmarks.machine import fresh_machine
from benchmarks.proxy import LOOPBACK, counting_proxy
from benchmarks.servers import embedded_server

# Matrix products alone, so that no C++ build adds its noise.
_JOB = """
import torch
for size in range(2, 12):
    torch._dynamo.reset()
    torch.compile(lambda x: x @ x)(torch.ones(size, size))
"""


def seconds_of(port: int | None) -> float:
    variables = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "COMPILE_CACHE_NAMESPACE": uuid.uuid4().hex}
    if port:
        variables["COMPILE_CACHE_URL"] = f"http://{LOOPBACK}:{port}"
    with fresh_machine() as machine:
        (script := Path(machine.root, "job.py")).write_text(_JOB)
        return machine.run([script], variables).seconds


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with (
        embedded_server() as healthy,
        counting_proxy(healthy, 0.06) as distant,
        socket.socket() as closed,
        socket.create_server((LOOPBACK, 0)) as silent,
    ):
        closed.bind((LOOPBACK, 0))
        ports = {
            "No cache": None,
            "Healthy": healthy,
            "60 ms away": distant.port,
            "Refuses connections": closed.getsockname()[1],
            "Never answers": silent.getsockname()[1],
        }
        rounds = [list(map(seconds_of, ports.values())) for _ in range(repeats)]
    stock, *_ = medians = list(map(statistics.median, zip(*rounds, strict=True)))
    print("| Server | Whole process | Over no cache | Ratio |\n|---|--:|--:|--:|")
    for name, seconds in zip(ports, medians, strict=True):
        print(f"| {name} | {seconds:.2f} s | {seconds - stock:+.2f} s | {seconds / stock:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
