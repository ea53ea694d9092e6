"""Counts builds from outside the job, with shell scripts that stand in for the compilers."""

import importlib.util
import os
import shlex
import shutil
import sys
from pathlib import Path


def _triton_tools() -> dict[str, Path]:
    """The programs that Triton builds with, by the variables that name them."""
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise FileNotFoundError("a GPU workload needs Triton, which is not installed")
    programs = Path(triton.origin).parent / "backends/nvidia/bin"
    tools = {
        "CC": Path(shutil.which(os.environ.get("CC", "gcc")) or ""),
        "TRITON_PTXAS_PATH": programs / "ptxas",
        "TRITON_PTXAS_BLACKWELL_PATH": programs / "ptxas-blackwell",
    }
    return {variable: tool for variable, tool in tools.items() if tool.is_file()}


class CountingCompiler:
    """Logs each call and hands over to the real compiler, at about a millisecond a call.

    Its path ends up in cache keys, so machines that share a cache must share one instance.
    """

    def __init__(self, folder: Path, *, on_gpu: bool = False) -> None:
        name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        real = shutil.which(name)
        if real is None:
            raise FileNotFoundError(f"there is no C++ compiler named {name!r}; set CXX")
        self._log = folder / "compiler-calls"
        self._log.touch()
        # Inductor tells gcc from clang by the program's name.
        self.path = self._stand_in(folder / Path(name).name, real)
        self.variables = {"CXX": str(self.path)}
        for variable, tool in (_triton_tools() if on_gpu else {}).items():
            self.variables[variable] = str(self._stand_in(folder / tool.name, str(tool)))

    def _stand_in(self, path: Path, real: str) -> Path:
        path.write_text(
            "#!/bin/sh\n"
            f"printf '%s\\n' \"$*\" >> {shlex.quote(str(self._log))}\n"
            f'exec {shlex.quote(real)} "$@"\n'
        )
        path.chmod(0o755)
        return path

    def builds(self) -> int:
        """Calls so far that wrote a file, as opposed to queries such as --version."""
        calls = [f" {line} " for line in self._log.read_text().splitlines()]
        return sum(" -o " in call and f" -o {os.devnull} " not in call for call in calls)
