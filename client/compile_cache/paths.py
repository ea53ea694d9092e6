"""Reads paths as people type them."""

import os


def expanded(path: str | os.PathLike[str]) -> str:
    """Expands `~`. Unlike `Path.expanduser`, it leaves the `~` of an unknown user alone."""
    return os.path.expanduser(path)  # noqa: PTH111
