"""The released code, taken from git, and the files that it wrote."""

import io
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.machines import ROOT
from tests.support.servers import Server, cachectl, clean_environment

COMMIT = "52a259c"
# A checkout may lack the commit, so `record.py` keeps here what the release wrote.
RECORDED = Path(__file__).with_name("recorded")
SURFACE_SCRIPT = Path(__file__).with_name("surface.py")

_LOCATE = "import compile_cache as a, compile_cache_service as b; print(a.__file__, b.__file__)"


@dataclass
class Release:
    """Runs the release's programs, by putting its code ahead of the installed package."""

    folder: Path

    @classmethod
    def from_git(cls, folder):
        """Returns None if this checkout does not have the commit."""
        command = ["git", "-C", ROOT, "archive", "--format=zip", COMMIT, "client", "service"]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError):
            return None
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        release = cls(folder)
        assert release.python("-c", _LOCATE).count(str(folder)) == 2
        return release

    @property
    def python_path(self):
        return f"{self.folder / 'client'}{os.pathsep}{self.folder / 'service'}"

    def python(self, *args):
        return python(*args, PYTHONPATH=self.python_path)

    def cachectl(self, *args, **variables):
        return cachectl(*args, PYTHONPATH=self.python_path, **variables)

    def server(self, folder, *args, **variables):
        return Server(folder, *args, PYTHONPATH=self.python_path, **variables)


def python(*args, **variables):
    environment = clean_environment(**variables)
    done = subprocess.run(
        [sys.executable, *args], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
