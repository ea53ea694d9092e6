"""Imports each of 30 popular libraries and compiles, on two machines. The second must only hit."""

import argparse
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.environment import OFFLINE
from benchmarks.machine import JobFailed, fresh_machine
from benchmarks.proxy import LOOPBACK
from benchmarks.servers import embedded_server

_ROOT = Path(__file__).parents[1]
_JOB = _ROOT / "benchmarks/workloads/after_import.py"

# What is installed, and what a job would import of it.
LIBRARIES = {
    "accelerate": "accelerate",
    "bitsandbytes": "bitsandbytes",
    "captum": "captum.attr",
    "diffusers": "diffusers.models.attention",
    "einops": "einops.layers.torch",
    "gpytorch": "gpytorch",
    "jaxtyping": "jaxtyping",
    "kornia": "kornia",
    "lightning": "lightning",
    "monai": "monai.networks.nets",
    "opacus": "opacus",
    "peft": "peft",
    "pyro-ppl": "pyro",
    "pytorch-ignite": "ignite.engine",
    "safetensors": "safetensors.torch",
    "sentence-transformers": "sentence_transformers",
    "skorch": "skorch",
    "tensordict": "tensordict tensordict.nn",
    "timm": "timm",
    "torch-geometric": "torch_geometric",
    "torchao": "torchao.quantization",
    "torchdata": "torchdata.stateful_dataloader",
    "torchdiffeq": "torchdiffeq",
    "torchmetrics": "torchmetrics",
    "torchrl": "torchrl.modules",
    "torchtitan": "torchtitan.models.llama3 spmd_types.checker",
    "torchvision": "torchvision torchvision.transforms.v2",
    "transformers": "transformers.models.llama.modeling_llama",
    "trl": "trl",
    "x-transformers": "x_transformers",
}

# Older releases patch nothing, and newer ones need a newer torch.
_PINS = {"torchtitan": "==0.3.*"}


def install(libraries: list[str]) -> Path:
    """Into an environment of their own, with this one's release of torch."""
    folder, uv = _ROOT / ".tools/libraries", Path(sys.executable).with_name("uv")
    if not folder.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    torch = f"torch=={version('torch').partition('+')[0]}"
    command: list[Any] = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder]
    wanted = [name + _PINS.get(name, "") for name in libraries]
    subprocess.run([*command, torch, "--editable", _ROOT, *wanted], check=True)
    return folder / "bin/python"


def run(python: Path, modules: str, port: int) -> dict[str, Any]:
    with fresh_machine() as machine:
        variables = OFFLINE | {"COMPILE_CACHE_URL": f"http://{LOOPBACK}:{port}"}
        # A tag of its own, so that each library's first run compiles its graphs.
        variables["TORCH_COMPILE_CACHE_KEY_TAG"] = modules
        job = machine.run([_JOB, *modules.split()], variables, python)
    report: dict[str, Any] = json.loads(job.stdout.splitlines()[-1])
    return report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LIBRARY", help="default: all")
    names = [name.lower().replace("_", "-") for name in parser.parse_args().names] or [*LIBRARIES]
    if unknown := set(names) - LIBRARIES.keys():
        parser.error(f"there is no {min(unknown)}: choose from {', '.join(LIBRARIES)}")
    python, failures = install(names), 0
    print("| Library | Cold | Fresh | On keys | Fresh lookups |\n|---|--:|--:|--:|---|")
    with embedded_server() as port:
        for name in ["(none)", *names]:
            try:
                cold, fresh = (run(python, LIBRARIES.get(name, ""), port) for _ in range(2))
            except JobFailed as failure:
                failures += 1
                print(f"| {name} | | | | failed |", flush=True)
                print(failure, file=sys.stderr)
                continue
            problems = fresh["others"] + ["another loss"] * (fresh["loss"] != cold["loss"])
            failures += bool(problems or not fresh["hits"])
            times = (cold["seconds"], fresh["seconds"], fresh["key_seconds"])
            outcome = "; ".join(problems) or f"all {fresh['hits']} hit"
            print(f"| {name} | {' | '.join(f'{t:.2f} s' for t in times)} | {outcome} |", flush=True)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
