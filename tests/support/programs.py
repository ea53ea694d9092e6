"""Programs that some tests need. Without one they are skipped, except in CI."""

import os
import shutil

import pytest


def find(program):
    if (path := shutil.which(program)) is None:
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report(f"{program} is not on PATH; see `make test`")
    return path
