"""Takes a step with 60 Transformers architectures, and counts those that a hit still traces."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.environment import OFFLINE
from benchmarks.machine import JobFailed, Machine, fresh_machine
from benchmarks.proxy import LOOPBACK
from benchmarks.servers import embedded_server

_JOB = Path(__file__).with_name("workloads") / "architectures.py"
ARCHITECTURES = """
    llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 olmo olmo2 granite cohere cohere2
    stablelm starcoder2 smollm3 helium glm4 nemotron persimmon gpt2 gptj gpt_neo gpt_neox
    gpt_bigcode codegen opt bloom falcon mpt biogpt xglm mixtral qwen2_moe qwen3_moe olmoe jamba
    mamba bert roberta xlm-roberta distilbert albert electra deberta-v2 modernbert mpnet ernie
    roformer t5 mt5 bart mbart pegasus vit deit dinov2 resnet convnext
""".split()
MAY_TRACE = 2
_PER_PROCESS = 6
_AT_ONCE = 2
# Each of the jobs that run at once gets a core.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# Stock PyTorch does not always repeat its own last bits. In StableLM's rotary embedding, Inductor
# takes the sine of vectors whose masked lanes hold whatever was on the stack.
_ROUNDING = 1e-5
_WRONG = "NO"


def _run(machine: Machine, names: list[str], variables: dict[str, str]) -> list[dict[str, Any]]:
    job = machine.run([_JOB, *names], OFFLINE | _ONE_THREAD | variables)
    return [json.loads(line) for line in job.stdout.splitlines() if line.startswith("{")]


def agreement(stock: list[list[float]], *results: list[list[float]]) -> str:
    """Compares flattened tensors with stock's, each in proportion to its largest value."""
    if all(result == stock for result in results):
        return "bit for bit"
    for result in results:
        if list(map(len, result)) != list(map(len, stock)):
            return _WRONG
        for ours, theirs in zip(result, stock, strict=True):
            allowed = _ROUNDING * max(map(abs, theirs))
            if not all(abs(a - b) <= allowed for a, b in zip(ours, theirs, strict=True)):
                return _WRONG
    return "to rounding"


def compare(names: list[str], port: int) -> list[tuple[str, int, list[str], str]]:
    """Returns for each its name, its frames, those that were traced, and its `agreement`."""
    cached = {"COMPILE_CACHE_URL": f"http://{LOOPBACK}:{port}"}
    with fresh_machine() as machine:
        cold = _run(machine, names, cached)
        # Stock PyTorch traces and lowers for itself here, and finds the C++ that is built already.
        stock = _run(machine, names, {})
    with fresh_machine() as machine:
        fresh = _run(machine, names, cached)
    return [
        (
            ours["name"],
            ours["frames"],
            ours["traced"],
            agreement(theirs["result"], first["result"], ours["result"]),
        )
        for first, theirs, ours in zip(cold, stock, fresh, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ARCHITECTURE", help="default: all")
    names = [name.lower() for name in parser.parse_args().names] or ARCHITECTURES
    if unknown := set(names) - set(ARCHITECTURES):
        parser.error(f"there is no {min(unknown)}: choose from {', '.join(ARCHITECTURES)}")
    batches = [names[at : at + _PER_PROCESS] for at in range(0, len(names), _PER_PROCESS)]
    traced = wrong = 0
    print("| Architecture | Frames | Traced on a fresh machine | As stock |\n|---|--:|---|---|")
    with embedded_server() as port, ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            for rows in pool.map(compare, batches, [port] * len(batches)):
                for name, frames, reasons, verdict in rows:
                    traced += bool(reasons or not frames)
                    wrong += verdict == _WRONG
                    listed = "; ".join(dict.fromkeys(reasons)) or "none"
                    print(f"| {name} | {frames} | {listed} | {verdict} |", flush=True)
        except JobFailed as failure:
            pool.shutdown(cancel_futures=True)
            print(failure, file=sys.stderr)
            return 1
    print(f"\n{len(names) - traced} of {len(names)} trace nothing, and {wrong} differ from stock.")
    return int(bool(wrong) or traced > MAY_TRACE)


if __name__ == "__main__":
    sys.exit(main())
