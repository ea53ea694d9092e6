"""The jobs that are timed. Each is a script whose last line of output is a JSON report."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    name: str
    script: Path
    arguments: tuple[str, ...]
    on_gpu: bool = False
    # Whether PyTorch's remote caches are run too, which compile most of it again.
    has_remote_rivals: bool = True


_FIRST_STEP = Path(__file__).with_name("first_step.py")

WORKLOADS = (
    {
        model: Workload(model, _FIRST_STEP, (model,))
        for model in ("mlp", "llama", "gpt2", "bert", "resnet")
    }
    | {
        "llama-deep": Workload(
            "llama-deep", _FIRST_STEP, ("llama", "--layers", "60"), has_remote_rivals=False
        ),
        "breaks": Workload("breaks", _FIRST_STEP, ("breaks",), has_remote_rivals=False),
    }
    | {
        name: Workload(name, _FIRST_STEP, ("llama", "--gpu", "--mode", mode), on_gpu=True)
        for name, mode in (("llama-gpu", "default"), ("llama-gpu-max-autotune", "max-autotune"))
    }
)
