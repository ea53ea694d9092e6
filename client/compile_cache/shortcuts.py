"""Reads the switch for the shortcuts that only make a start faster.

They act while PyTorch is being imported, before the other settings are read.
"""

import os


def are_on() -> bool:
    switch = os.environ.get("COMPILE_CACHE_SHORTCUTS", "").strip().lower()
    is_cache_off = os.environ.get("COMPILE_CACHE_MODE", "").strip().lower() == "off"
    return switch in ("", "1", "on", "true", "yes") and not is_cache_off
