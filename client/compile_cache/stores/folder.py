"""A store in a folder, which many hosts and users may share. It takes no lock."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compile_cache.errors import ServerDenial, ServerError
from compile_cache.store_format import layout
from compile_cache.store_format.records import Stat


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_denied = isinstance(error, PermissionError) or error.errno == errno.EROFS
        raise (ServerDenial if is_denied else ServerError)(str(error)) from None


class Folder:
    """Gives all that it writes the permissions of the folder itself, whatever the umask."""

    def __init__(self, path: Path, *, may_create: bool) -> None:
        self.path = path
        self._root = path / layout.IN_A_FOLDER
        with _errors():
            # A name with a suffix is likelier to be an archive that is not there.
            if may_create and not path.suffix and path.parent.is_dir():
                with suppress(FileExistsError):
                    path.mkdir()
            if not path.is_dir():
                why = "is not a folder" if path.exists() else "does not exist"
                raise ServerDenial(f"{path} {why}")
            # With the sticky bit, one user could not replace or purge another's files.
            self._mode = stat.S_IMODE(path.stat().st_mode) & ~stat.S_ISVTX

    def get(self, name: str) -> bytes | None:
        with _errors(), suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def stat(self, name: str) -> Stat | None:
        with _errors(), suppress(FileNotFoundError):
            found = (self._root / name).stat()
            return Stat(found.st_size, found.st_mtime)
        return None

    def put(self, name: str, data: bytes, *, is_durable: bool = True) -> None:
        with self._written(name, data, is_durable=is_durable) as partial:
            partial.replace(self._root / name)

    def put_if_absent(self, name: str, data: bytes) -> bool:
        """Is only as exclusive as the file system's links, so nothing may depend on it."""
        with self._written(name, data, is_durable=False) as partial, suppress(FileExistsError):
            os.link(partial, self._root / name)
            return True
        return False

    def delete(self, name: str) -> None:
        with _errors():
            (self._root / name).unlink(missing_ok=True)

    def names(self, prefix: str, after: str = "") -> Iterator[str]:
        folder = prefix.rpartition("/")[0]
        with _errors():
            for parent, _, files in os.walk(self._root / folder, onerror=_raise_unless_absent):
                relative = Path(parent).relative_to(self._root)
                found = (f"{relative}/{file}" for file in files)
                yield from (name for name in found if name.startswith(prefix) and name > after)

    @contextmanager
    def _written(self, name: str, data: bytes, *, is_durable: bool) -> Iterator[Path]:
        partial = self._root / layout.new_record_name(layout.PARTIAL, time.time())
        with _errors():
            self.make_folder(partial.parent)
            self.make_folder((self._root / name).parent)
            try:
                with partial.open("xb") as file:
                    self.share(partial)
                    file.write(data)
                    file.flush()
                    if is_durable:
                        os.fsync(file.fileno())
                yield partial
            finally:
                partial.unlink(missing_ok=True)

    def share(self, file: Path) -> None:
        self._set_mode(file, self._mode & 0o666)

    def make_folder(self, folder: Path) -> None:
        if folder != self.path and not folder.is_dir():
            self.make_folder(folder.parent)
            with suppress(FileExistsError):
                folder.mkdir()
                self._set_mode(folder, self._mode)

    @staticmethod
    def _set_mode(path: Path, mode: int) -> None:
        with suppress(OSError):  # some network file systems have no modes
            path.chmod(mode)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
