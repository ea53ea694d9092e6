"""Makes what was written survive a loss of power."""

import os
from pathlib import Path


def fsync(path: Path) -> None:
    """Of a file its content, and of a folder its names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
