import shutil
import sys
from pathlib import Path

import pytest

from tests.packaging.installation import Installation, run

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that uncommitted edits are tested."""
    root = tmp_path_factory.mktemp("repository")
    skipped = shutil.ignore_patterns(".git", ".venv*", ".tools", ".*_cache", "__pycache__")
    shutil.copytree(CHECKOUT, root, ignore=skipped, dirs_exist_ok=True)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", cwd=root)
    run(*git, "add", ".", cwd=root)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Snapshot", cwd=root)
    return root


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """Built by way of the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def from_wheel(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("from-wheel"), wheel)


@pytest.fixture(scope="session")
def from_git(repository, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("from-git"), f"git+{repository.as_uri()}")


@pytest.fixture(scope="session")
def with_service(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("with-service"), f"{wheel}[service]")
