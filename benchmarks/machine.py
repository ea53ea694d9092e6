"""A simulated machine: its own home, temporary and cache folders, and nothing in them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

_FOLDERS = {
    "HOME": "home",
    "TMPDIR": "tmp",
    "TORCHINDUCTOR_CACHE_DIR": "inductor-cache",
    "TRITON_CACHE_DIR": "triton-cache",  # a folder named triton could be imported
}
# Settings in the caller's shell that would give a machine a cache, or take one away.
_NOT_INHERITED = (
    "COMPILE_CACHE_",
    "TORCHINDUCTOR_",
    "TORCH_CACHING_",
    "TORCH_COMPILE_",
    "TORCH_DYNAMO_",
    "TORCHDYNAMO_",
    "XDG_",
)


class JobFailed(Exception):
    """A job exited with an error; the message ends with what it wrote to stderr."""


@dataclass(frozen=True)
class FinishedJob:
    seconds: float
    stdout: str
    stderr: str


def clean_environment() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)}


@dataclass(frozen=True)
class Machine:
    root: Path

    @property
    def inductor_cache(self) -> Path:
        return self.root / _FOLDERS["TORCHINDUCTOR_CACHE_DIR"]

    def run(
        self,
        arguments: Sequence[str | Path],
        variables: Mapping[str, str],
        python: str | Path = sys.executable,
    ) -> FinishedJob:
        environment = {
            **clean_environment(),
            **{variable: str(self.root / folder) for variable, folder in _FOLDERS.items()},
            "OMP_WAIT_POLICY": "passive",  # spinning threads starve the compiler on a small host
            **variables,
        }
        # Files, not pipes: a pipe stays open for as long as any of the job's children lives.
        stdout, stderr = self.root / "stdout", self.root / "stderr"
        with stdout.open("w") as out, stderr.open("w") as err:
            start = time.perf_counter()
            status = subprocess.call(
                [python, *arguments], cwd=self.root, env=environment, stdout=out, stderr=err
            )
            seconds = time.perf_counter() - start
        if status != 0:
            raise JobFailed(f"the job exited with status {status}:\n{stderr.read_text()[-4000:]}")
        return FinishedJob(seconds, stdout.read_text(), stderr.read_text())


@contextmanager
def fresh_machine() -> Iterator[Machine]:
    root = Path(tempfile.mkdtemp(prefix="machine-"))
    try:
        for folder in _FOLDERS.values():
            (root / folder).mkdir()
        yield Machine(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
