"""Counts C++ builds from outside the job, with a shell script that stands in for the compiler."""

import os
import shlex
import shutil
import sys
from pathlib import Path


class CountingCompiler:
    """Logs each call and hands over to the real compiler, at about a millisecond a call.

    Its path ends up in cache keys, so machines that share a cache must share one instance.
    """

    def __init__(self, folder: Path) -> None:
        name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        real = shutil.which(name)
        if real is None:
            raise FileNotFoundError(f"there is no C++ compiler named {name!r}; set CXX")
        self._log = folder / "compiler-calls"
        self._log.touch()
        # Inductor tells gcc from clang by the program's name.
        self.path = folder / Path(name).name
        self.path.write_text(
            "#!/bin/sh\n"
            f"printf '%s\\n' \"$*\" >> {shlex.quote(str(self._log))}\n"
            f'exec {shlex.quote(real)} "$@"\n'
        )
        self.path.chmod(0o755)

    def builds(self) -> int:
        """Calls so far that wrote a file, as opposed to queries such as --version."""
        calls = [f" {line} " for line in self._log.read_text().splitlines()]
        return sum(" -o " in call and f" -o {os.devnull} " not in call for call in calls)
