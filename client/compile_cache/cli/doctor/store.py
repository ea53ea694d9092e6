"""Checks a folder, a bucket or an archive. Nothing stays stored."""

import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from compile_cache import locations
from compile_cache.backends.direct_reader import Reader
from compile_cache.cli.text import duration
from compile_cache.cli.transfer.summary import check
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import ServerError
from compile_cache.findings import Finding, failed, ok, warning
from compile_cache.settings import PREFIX, Settings
from compile_cache.store_format import layout
from compile_cache.stores import archive, open_store
from compile_cache.stores.request_pool import RequestPool

T = TypeVar("T")

_PATIENCE_SECONDS = 30.0
_FIX = f"Correct {PREFIX}URL, or the credentials or permissions that the job runs with."


def check_store(settings: Settings, *, is_last: bool) -> Iterator[Finding]:
    place, path = settings.url, Path(settings.url)
    is_path = locations.is_path(place)
    try:
        if is_path and _patiently(path.is_file):
            yield _check_archive(path, settings.namespace)
        elif is_path and is_last and _would_be_made(path, settings):
            yield ok("store", f"The first job will make the folder {place}.")
        else:
            yield from _patiently(lambda: list(_check_objects(settings)))
    except (ServerError, OSError) as error:
        yield failed("store", f"{place} cannot be used: {error}.", _FIX)


def _patiently(work: Callable[[], T]) -> T:
    """A dead mount would hang the command."""
    return WaitBudget(_PATIENCE_SECONDS).call(lambda _: work())


def _would_be_made(path: Path, settings: Settings) -> bool:
    may_make = settings.mode != "read-only" and not path.suffix and os.access(path.parent, os.W_OK)
    return may_make and not path.exists()


def _check_archive(path: Path, namespace: str) -> Finding:
    try:
        with path.open("rb") as file:
            contents = check(str(path), archive.Reader(file.read))
    except archive.BadArchive as error:
        return failed("store", f"{path} {error}.", "Make the file again, or copy it again.")
    if len(contents.namespaces) > 1 and namespace not in contents.namespaces:
        return failed("store", f"{path} holds {contents}.", f"Name one in {PREFIX}NAMESPACE.")
    return ok("store", f"{path} is intact, and holds {contents}.")


def _check_objects(settings: Settings) -> Iterator[Finding]:
    place = settings.url
    store = open_store(place)
    Reader(store, settings.namespace, RequestPool())
    start = time.perf_counter()
    list(store.names(layout.PROBES))
    seconds = time.perf_counter() - start
    is_empty = not any(store.names(f"{layout.MANIFESTS}{settings.namespace}/"))
    state = f", but has no entry in the namespace {settings.namespace} yet" * is_empty
    yield ok("store", f"{place} can be read{state}. A listing took {seconds * 1000:.0f} ms.")
    if seconds > settings.timeout / 8:
        detail = f"A job allows only {duration(settings.timeout)} for a slow store."
        yield warning("store", detail, f"Raise {PREFIX}TIMEOUT, or use a nearer store.")
    if locations.is_path(place) and Path(place).stat().st_mode & stat.S_IWOTH:
        detail = "Every user can write to the folder, and so run code in the jobs that read it."
        yield warning("store", detail, "Give it to a group that you trust, with chmod 2770.")
    if settings.mode == "read-only":
        return
    name, content = layout.PROBES + uuid.uuid4().hex, os.urandom(1024)
    try:
        store.put(name, content)
        echo = store.get(name)
        store.delete(name)
        if echo != content:
            raise ServerError("other bytes came back")
    except ServerError as error:
        fix = f"Let the job write there, or set {PREFIX}MODE=read-only."
        yield failed("round trip", f"storing failed: {error}", fix)
    else:
        yield ok("round trip", "An object was stored, read back and deleted.")
