"""Virtual environments outside the checkout, holding only what a user would have."""

import subprocess
import sys
import venv
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.machine import clean_environment


def run(*command, cwd):
    environment = clean_environment()
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    def __init__(self, root, requirement):
        self.root = root
        self.python = root / "bin" / "python"
        self.cachectl = root / "bin" / "cachectl"
        venv.create(root, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        run(*pip, "install", "--no-compile", requirement, cwd=root)
        self.site_packages = next(root.glob("lib/python*/site-packages"))

    def distributions(self):
        found = metadata.distributions(path=[str(self.site_packages)])
        return {canonicalize_name(distribution.name) for distribution in found}


def link_package(requirement, folder):
    """Makes a package of the test environment importable from folder, with all that it requires.

    The whole of site-packages would hide a dependency that the wheel forgets to declare.
    """
    distribution = metadata.distribution(requirement.name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).is_symlink():
            (folder / top).symlink_to(distribution.locate_file(top))
    extras = {"", *requirement.extras}
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
            link_package(needed, folder)
