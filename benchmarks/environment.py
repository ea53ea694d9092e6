"""Gives a workload the libraries that the project's own environment lacks."""

import compileall
import functools
import importlib.util
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.workloads import Workload

_ROOT = Path(__file__).parents[1]
# Libraries must neither look for models nor report on the job.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}


class InstallFailed(Exception):
    """A workload's libraries could not be installed. The installer has said why."""


@dataclass(frozen=True)
class Environment:
    python: Path
    variables: dict[str, str] = field(default_factory=dict)


@functools.cache
def compile_the_client() -> None:
    """An installed client has bytecode. A checkout may lack it, and parse itself in every job."""
    compileall.compile_dir(_ROOT / "client", quiet=1)


@functools.cache
def environment_of(workload: Workload) -> Environment:
    compile_the_client()
    variables = dict(OFFLINE)
    try:
        python = _with_libraries(workload) if workload.libraries else Path(sys.executable)
        if workload.imports_triton and not importlib.util.find_spec("triton"):
            subprocess.run([_ROOT / "scripts/get-triton", sys.executable], check=True)
            variables["PYTHONPATH"] = str(_ROOT / ".tools/triton")
    except subprocess.CalledProcessError as error:
        raise InstallFailed("its libraries could not be installed") from error
    return Environment(python, variables)


def _with_libraries(workload: Workload) -> Path:
    """Makes an environment on top of this one, so that every workload runs the very same torch.

    Each workload has its own, since libraries import whichever of the others they find.
    """
    folder = _ROOT / ".tools/workloads" / f"{workload.name}-{sys.implementation.cache_tag}"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    beneath = sysconfig.get_path("purelib")
    (packages / "beneath.pth").write_text(f"import site; site.addsitedir({beneath!r})\n")
    python = folder / "bin/python"
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    wanted = [f"torch=={version('torch')}", *workload.libraries]
    subprocess.run([*pip, *wanted], check=True, stdout=sys.stderr)
    return python
