"""The jobs that are timed. Each is a script that takes `--eager`, and reports as timing.py does."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    name: str
    script: Path
    arguments: tuple[str, ...] = ()
    on_gpu: bool = False
    # Whether PyTorch's remote caches are run too, which compile most of it again.
    has_remote_rivals: bool = True
    ranks: int = 1
    # What it needs beyond the project's own environment, as pip names it.
    libraries: tuple[str, ...] = ()
    imports_triton: bool = False


_HERE = Path(__file__).parent
_FIRST_STEP, _RECIPES = _HERE / "first_step.py", _HERE / "recipes.py"


def _recipe(name: str, *libraries: str, ranks: int = 1) -> Workload:
    return Workload(
        name, _RECIPES, (name,), has_remote_rivals=False, ranks=ranks, libraries=libraries
    )


_ALL = [
    *(Workload(model, _FIRST_STEP, (model,)) for model in "mlp llama gpt2 bert resnet".split()),
    Workload("llama-deep", _FIRST_STEP, ("llama", "--layers", "60"), has_remote_rivals=False),
    Workload("breaks", _FIRST_STEP, ("breaks",), has_remote_rivals=False),
    Workload("plain", _HERE / "plain.py", has_remote_rivals=False),
    Workload(
        "titan",
        _HERE / "titan.py",
        has_remote_rivals=False,
        ranks=2,
        libraries=("torchtitan==0.3.*",),
        imports_triton=True,
    ),
    _recipe("tensor-parallel", ranks=2),
    _recipe("optimizer"),
    _recipe("flex-attention"),
    _recipe("int8", "torchao"),
    _recipe("trainer-lora", "accelerate", "peft"),
    *(
        Workload(name, _FIRST_STEP, ("llama", "--gpu", "--mode", mode), on_gpu=True)
        for name, mode in (("llama-gpu", "default"), ("llama-gpu-max-autotune", "max-autotune"))
    ),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
