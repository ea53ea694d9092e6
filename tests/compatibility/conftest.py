import pytest

from tests.compatibility.release import COMMIT, Release
from tests.service.conftest import s3  # noqa: F401


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    if (found := Release.from_git(tmp_path_factory.mktemp("release"))) is None:
        pytest.skip(f"this checkout lacks the commit {COMMIT}, so only its recordings are tested")
    return found
