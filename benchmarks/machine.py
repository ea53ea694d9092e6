"""A simulated machine: its own home, temporary and cache folders, and nothing in them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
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
    return {
        name: text
        for name, text in os.environ.items()
        if not name.startswith(_NOT_INHERITED) and name != "RANK"
    }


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
        return self._run_together([python, *arguments], [variables])[0]

    def run_ranks(
        self,
        ranks: int,
        arguments: Sequence[str | Path],
        variables: Mapping[str, str],
        python: str | Path = sys.executable,
    ) -> list[FinishedJob]:
        """Starts ranks as torchrun would, but without its own import of torch in their time."""
        if ranks == 1:
            return [self.run(arguments, variables, python)]
        rendezvous = self.root / "rendezvous"
        rendezvous.unlink(missing_ok=True)
        shared = {
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
            "OMP_NUM_THREADS": "1",
            "INIT_METHOD": rendezvous.as_uri(),
            "GLOO_SOCKET_IFNAME": "lo",
            **variables,
        }
        each = [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
        return self._run_together([python, *arguments], each)

    def _run_together(
        self, command: Sequence[str | Path], variables_of_each: Sequence[Mapping[str, str]]
    ) -> list[FinishedJob]:
        environment = {
            **clean_environment(),
            **{variable: str(self.root / folder) for variable, folder in _FOLDERS.items()},
            "OMP_WAIT_POLICY": "passive",  # spinning threads starve the compiler on a small host
        }
        processes: list[subprocess.Popen[bytes]] = []

        def finish(number: int) -> FinishedJob:
            status = processes[number].wait()
            seconds = time.perf_counter() - start
            stdout, stderr = (path.read_text() for path in self._outputs(number))
            if status != 0:
                raise JobFailed(f"the job exited with status {status}:\n{stderr[-4000:]}")
            return FinishedJob(seconds, stdout, stderr)

        start = time.perf_counter()
        with ThreadPoolExecutor(len(variables_of_each)) as pool:
            try:
                for number, variables in enumerate(variables_of_each):
                    stdout, stderr = self._outputs(number)
                    with stdout.open("w") as out, stderr.open("w") as err:
                        own = {**environment, **variables}
                        processes.append(
                            subprocess.Popen(
                                command, cwd=self.root, env=own, stdout=out, stderr=err
                            )
                        )
                jobs = [pool.submit(finish, number) for number in range(len(processes))]
                for job in as_completed(jobs):
                    job.result()
                return [job.result() for job in jobs]
            finally:
                for process in processes:  # the other ranks would wait for one that has failed
                    process.kill()

    def _outputs(self, number: int) -> tuple[Path, Path]:
        """Files, not pipes: a pipe stays open for as long as any of the job's children lives."""
        return self.root / f"stdout-{number}", self.root / f"stderr-{number}"


@contextmanager
def fresh_machine() -> Iterator[Machine]:
    root = Path(tempfile.mkdtemp(prefix="machine-"))
    try:
        for folder in _FOLDERS.values():
            (root / folder).mkdir()
        yield Machine(root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
