"""Starts the prefetch while torch is being imported, in a process that looks like a job."""

import os
import sys
from pathlib import Path
from types import ModuleType

_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_OFF_SWITCHES = (
    "TORCHDYNAMO_DISABLE",
    "TORCH_COMPILE_DISABLE",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES",
    "TORCH_COMPILE_FORCE_DISABLE_CACHES",
)


def install(module: ModuleType) -> None:
    if _may_be_a_job() and all(os.environ.get(name) != "1" for name in _OFF_SWITCHES):
        from compile_cache.core import connection

        connection.open_early()


def _may_be_a_job() -> bool:
    """Guesses whether this is a job. Any other process prefetches only at its first lookup."""
    script = Path(sys.argv[0] if sys.argv else "")
    torch_folder = Path(sys.modules["torch"].__file__ or "").parent
    return not (
        # Python is still finding the module. There is another chance when Dynamo is imported.
        script.name == "-m"
        or script.name in _LAUNCHERS
        # These are Inductor's compile workers, and torch.distributed.run.
        or script.is_relative_to(torch_folder)
        # A data loader's workers have the job's script for their own.
        or any(word.startswith("from multiprocessing.") for word in sys.orig_argv)
    )
