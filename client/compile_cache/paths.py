"""Paths as people type them."""

import os


def expanded(path: str | os.PathLike[str]) -> str:
    """Like a shell, and unlike `Path.expanduser`, this leaves the `~` of an unknown user alone."""
    return os.path.expanduser(path)  # noqa: PTH111
