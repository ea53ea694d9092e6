"""Logs one warning for each kind of trouble, however often it recurs."""

import logging
from typing import Literal

Trouble = Literal["settings", "server", "client", "mismatch"]

logger = logging.getLogger("compile_cache")
_warned: dict[Trouble, object] = {}


def warn_once(trouble: Trouble, message: str) -> None:
    claim = object()
    first = _warned.setdefault(trouble, claim) is claim  # atomic, and needs no lock to survive fork
    logger.log(logging.WARNING if first else logging.DEBUG, "compile-cache: warning: %s", message)
