"""Lets a command work on a folder, a bucket or an archive, through a server of its own."""

import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from compile_cache import locations
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.text import printable
from compile_cache.errors import ServerError
from compile_cache.protocol.archive import Item
from compile_cache.settings import PREFIX, read_settings
from compile_cache.store_format import layout
from compile_cache.store_format.records import Variant
from compile_cache.stores.archive import BadArchive, Reader
from compile_cache.stores.folder import Folder


class Needs(NamedTuple):
    """What a command is about to do with the place."""

    writes: bool = False
    creates: bool = False
    max_bytes: int | None = None
    ttl_seconds: float | None = None
    port: int = 0


def is_archive(location: str) -> bool:
    return locations.is_path(location) and Path(location).is_file()


def chosen_from(url: str) -> str:
    """Returns the place that takes a job's writes, or all of them if they are archives."""
    *earlier, last = places = locations.split(url)
    present = [it for it in earlier if not locations.is_path(it) or Path(it).exists()] + [last]
    chosen = next((place for place in present if not is_archive(place)), None)
    if chosen and len(places) > 1:
        _say(f"Of the places in the URL, this is about {chosen}.")
    return chosen or locations.SEPARATOR.join(present)


@contextmanager
def visiting(chosen: str, url: str, needs: Needs) -> Iterator[tuple[str, str]]:
    """Yields a server's URL and token."""
    try:
        from compile_cache_service import errors, settings, visit
    except ModuleNotFoundError as error:
        raise Failure(
            f"reading {chosen} needs the module {error.name}; install it with: "
            "pip install 'torch-compile-cache[service]'"
        ) from None
    with ExitStack() as stack:
        place = chosen
        try:
            if is_archive(locations.split(chosen)[0]):
                if needs.writes:
                    raise Failure(f"{chosen} is an archive, which is read-only", ExitCode.USAGE)
                place = stack.enter_context(tempfile.TemporaryDirectory(prefix="cachectl-"))
                _unpack(locations.split(chosen), url, Folder(Path(place), may_create=False))
            elif locations.is_path(chosen):
                _require_folder(Path(chosen), needs)
            retention = settings.Retention(needs.max_bytes, needs.ttl_seconds)
            found = stack.enter_context(
                visit.visiting(place, _visitor(), retention, needs.port, _say)
            )
        except (errors.ServiceError, ServerError) as error:
            is_passing = type(error) in (errors.Unavailable, ServerError)
            raise Failure(
                str(error), ExitCode.UNAVAILABLE if is_passing else ExitCode.FAILED
            ) from None
        yield found


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _require_folder(path: Path, needs: Needs) -> None:
    if not (needs.creates or path.exists()):
        raise Failure(f"{path} does not exist", ExitCode.NOT_FOUND)
    Folder(path, may_create=needs.creates)


def _visitor() -> str:
    with suppress(KeyError, OSError):  # a container's user need not have a name
        return getpass.getuser()
    return "cachectl"


def _unpack(archives: list[str], url: str, folder: Folder) -> None:
    """Adds the reports that this host's jobs kept, since they could not write to the archive."""
    for name in reversed(archives):
        with Path(name).open("rb") as file:
            try:
                reader = Reader(file.read)
                for item in reader.records():
                    if isinstance(item, Item):
                        variant = Variant(item.namespace, item.manifest, item.stored_at)
                        size = item.manifest.blob.size
                        blob = os.pread(file.fileno(), size, reader.position - size)
                        folder.put(layout.blob_name(variant.blob_id), blob, is_durable=False)
                        content = msgspec.msgpack.encode(variant)
                        folder.put(layout.manifest_name(variant), content, is_durable=False)
            except BadArchive as error:
                raise Failure(f"{name} {error}") from None
    here = ("TORCHINDUCTOR_CACHE_DIR", PREFIX + "LOCAL_DIR")
    variables = {name: os.environ.get(name, "") for name in here}
    if job_settings := read_settings(variables | {PREFIX + "URL": url}):
        reports = Path(layout.IN_A_FOLDER, layout.REPORTS)
        with suppress(OSError):
            shutil.copytree(job_settings.host_folder(url) / reports, folder.path / reports)
