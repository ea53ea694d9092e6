"""A blob store in a local folder."""

import io
import os
import shutil
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO

from compile_cache.stores.folder import Folder
from compile_cache_service.storage.blob_store import CHUNK_BYTES, Download
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.fsync import fsync


def _folder_errors() -> AbstractContextManager[None]:
    return unavailable_on("the data folder", OSError)


class FolderStore:
    """Keeps each object in a file, which is synced and then renamed into place."""

    def __init__(self, root: Path, scratch: Path) -> None:
        """`scratch` must be on the same file system, so that a rename is atomic."""
        self._root = root
        self._scratch = scratch
        # Other users' jobs may write here too, so files get the permissions that theirs do.
        self._shared = Folder(root.parent, may_create=False)

    def put(self, name: str, content: IO[bytes]) -> None:
        target = self._root / name
        partial = self._scratch / uuid.uuid4().hex
        with _folder_errors():
            try:
                with partial.open("wb") as file:
                    self._shared.share(partial)
                    shutil.copyfileobj(content, file, CHUNK_BYTES)
                    file.flush()
                    os.fsync(file.fileno())
                new_folders = list(takewhile(lambda each: not each.is_dir(), target.parents))
                self._shared.make_folder(target.parent)
                partial.replace(target)
                for named in (target, *new_folders):
                    fsync(named.parent)
            finally:
                partial.unlink(missing_ok=True)

    def size(self, name: str) -> int | None:
        with _folder_errors():
            try:
                return (self._root / name).stat().st_size
            except FileNotFoundError:
                return None

    def written_at(self, name: str) -> float | None:
        with _folder_errors(), suppress(FileNotFoundError):
            return (self._root / name).stat().st_mtime
        return None

    def open(self, name: str) -> Download | None:
        with _folder_errors():
            try:
                file = (self._root / name).open("rb")
            except FileNotFoundError:
                return None
            return Download(os.fstat(file.fileno()).st_size, _chunks(file))

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        with _folder_errors():
            return [_read(f"{self._root}/{name}") for name in names]

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return self.read_many(names)

    def delete(self, names: Sequence[str]) -> None:
        with _folder_errors():
            for name in names:
                (self._root / name).unlink(missing_ok=True)

    def names(self, folder: str) -> Iterator[str]:
        with _folder_errors():
            for parent, _, files in os.walk(self._root / folder, onerror=_raise_unless_absent):
                relative = Path(parent).relative_to(self._root)
                yield from ((relative / file).as_posix() for file in files)


def _read(path: str) -> bytes | None:
    # Every lookup comes here, so it is spared pathlib and buffering.
    try:
        with io.FileIO(path) as file:
            return file.readall()
    except FileNotFoundError:
        return None


def _chunks(file: IO[bytes]) -> Generator[bytes, None, None]:
    with _folder_errors(), file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _raise_unless_absent(error: OSError) -> None:
    # An unreadable folder must not pass for an empty one: a rebuild would lose its entries.
    if not isinstance(error, FileNotFoundError):
        raise error
