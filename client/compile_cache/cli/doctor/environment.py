"""Checks the COMPILE_CACHE_* variables as a job would read them, and the folder that they name."""

import difflib
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

import click

from compile_cache.cli.serve_flags import serve_flags
from compile_cache.cli.text import counted, size
from compile_cache.core.local import LocalTier
from compile_cache.findings import Finding, failed, ok, skipped, warning
from compile_cache.settings import PREFIX, Settings, read_settings
from compile_cache.signing import Keyring

_LOW_DISK_BYTES = 500_000_000


class _Watched(dict[str, str]):
    """Notes which variables are asked for, so that no list of them has to be kept here."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.asked: set[str] = set()

    def get(self, name: str, default: Any = None, /) -> Any:
        self.asked.add(name)
        return super().get(name, default)


def check_settings(variables: Mapping[str, str]) -> tuple[Settings | None, list[Finding]]:
    findings = list(_misspelt(variables))
    try:
        settings = read_settings(variables)
    except ValueError as error:
        fix = "Correct that variable; until then a job runs with the cache off."
        return None, [*findings, failed("settings", str(error), fix)]
    if settings:
        summary = (
            f"Jobs use {settings.url} and the namespace {settings.namespace}, "
            f"in {settings.mode} mode."
        )
        return settings, [ok("settings", summary), *findings, *_costly(settings)]
    if variables.get(PREFIX + "URL", "").strip():
        off = failed("settings", f"{PREFIX}MODE turns the cache off.", f"Unset {PREFIX}MODE.")
    else:
        fix = f"Name a folder, a bucket or a server, as in: export {PREFIX}URL=~/compile-cache"
        off = failed("settings", f"{PREFIX}URL is not set, so the cache is off.", fix)
    return None, [*findings, off]


def _misspelt(variables: Mapping[str, str]) -> Iterator[Finding]:
    watched = _Watched({PREFIX + "URL": "localhost"})
    read_settings(watched)
    known = sorted(name.removeprefix(PREFIX) for name in watched.asked if name.startswith(PREFIX))
    the_servers = {option.envvar for option in click.command()(serve_flags(lambda: None)).params}
    for name in sorted(set(variables) - watched.asked - the_servers):
        before, prefix, rest = name.upper().partition(PREFIX)
        # PyTorch's own TORCH_COMPILE_CACHE_KEY_TAG is near none of ours.
        if prefix and before in ("", "TORCH_"):
            for meant in difflib.get_close_matches(rest, known, n=1, cutoff=0.66):
                yield warning(
                    "settings", f"Nothing reads {name}.", f"Rename it to {PREFIX}{meant}."
                )


def _costly(settings: Settings) -> Iterator[Finding]:
    costs = {
        "MODE": settings.mode == "verify"
        and "Verify mode compiles everything, so it saves no time.",
        "FRAMES": settings.frames is False
        and "Frames are not cached, so Dynamo traces in every job.",
        "MAX_WAIT": not settings.max_wait and "Machines that miss together will all compile.",
    }
    for name, cost in costs.items():
        if cost:
            yield warning("settings", cost, f"Unset {PREFIX}{name} unless you intend that.")


def check_signing(settings: Settings) -> Finding:
    if not (settings.signing_key_file or settings.trusted_keys):
        return skipped("signing", "No key is set, so jobs load any entry in the namespace.")
    try:
        Keyring(settings.signing_key_file, settings.trusted_keys)
    except (ValueError, OSError) as error:
        fix = "Install the `signing` extra, and give keys that `cachectl keygen` made."
        return failed("signing", str(error), fix)
    if settings.signing_key_file:
        return ok("signing", "Jobs sign what they store, and load only what is signed.")
    if settings.mode != "read-only":
        detail = "Jobs store unsigned entries, which they would themselves refuse to load."
        return warning(
            "signing", detail, f"Set {PREFIX}SIGNING_KEY_FILE or {PREFIX}MODE=read-only."
        )
    return ok("signing", f"Jobs trust {counted(len(settings.trusted_keys), 'key')}.")


def check_local_folder(settings: Settings) -> Finding:
    folder = settings.local_dir
    fix = f"Set {PREFIX}LOCAL_DIR to a folder of your own on a disk with room."
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            return failed("local folder", f"{existing} is not a folder that you can write to.", fix)
        if existing == folder:
            LocalTier(folder, settings.url, settings.namespace, settings.local_size)
        free = shutil.disk_usage(existing).free
    except OSError as error:
        return failed("local folder", str(error), fix)
    detail = f"Copies are kept in {folder}, which has {size(free)} free."
    return (
        warning("local folder", detail, fix)
        if free < _LOW_DISK_BYTES
        else ok("local folder", detail)
    )
