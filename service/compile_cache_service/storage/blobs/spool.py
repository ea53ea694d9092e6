"""A bounded folder of short-lived files, which the servers of one cache on one machine share."""

import fcntl
import hashlib
import os
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

# Ranks that start together all read within this time, and a purged blob does not linger.
KEEP_SECONDS = 600.0
# The folder is measured again each time a process has reserved this share of its limit.
_SLACK = 1 / 64
_BLOCK = 4096
# An empty, sparse file with this suffix stands for the final size of one that is still growing.
_RESERVED = ".reserved"


class Spool:
    """The disk tier's folder. Its locks are `flock`s, which end with the process that held them."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._unmeasured_bytes = 0
        self._next_tidy = 0.0
        self._claim()
        self._membership = os.open(folder, os.O_RDONLY)
        fcntl.flock(self._membership, fcntl.LOCK_SH)

    def close(self) -> None:
        """Leaves the folder, and removes it if no other process is using it."""
        with suppress(OSError):
            fcntl.flock(self._membership, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in self._folder.iterdir():
                path.unlink()
            self._folder.rmdir()
        os.close(self._membership)

    def join(self, name: str) -> tuple[IO[bytes], IO[bytes] | None]:
        """Opens a file to read. The caller that creates it also gets a writer to close."""
        self._claim()  # The system may have cleaned its temporary folder since.
        path = self._path(name)
        with suppress(FileNotFoundError):
            return path.open("rb", buffering=0), None
        # Locked before it has its name, so that nobody takes it for abandoned.
        draft = self._folder / uuid.uuid4().hex
        with ExitStack() as cleanup:
            writer = cleanup.enter_context(draft.open("xb", buffering=0))
            try:
                fcntl.flock(writer, fcntl.LOCK_EX)
                reader = cleanup.enter_context(draft.open("rb", buffering=0))
                os.link(draft, path)
            except FileExistsError:
                return path.open("rb", buffering=0), None
            finally:
                draft.unlink(missing_ok=True)
            cleanup.pop_all()
        return reader, writer

    def reserve(self, name: str, size: int) -> bool:
        """Makes room for a file that is being written, if it can. `settle` follows the write."""
        self._unmeasured_bytes += size + _BLOCK
        if self._unmeasured_bytes <= self._max_bytes * _SLACK:
            return True
        if size > self._max_bytes:
            return False
        try:
            with self._alone():
                if not self._make_room(size):
                    return False
                self._unmeasured_bytes = 0
                with self._path(name).with_suffix(_RESERVED).open("wb") as reservation:
                    reservation.truncate(size)
        except OSError:
            return False
        return True

    def settle(self, name: str) -> None:
        with suppress(OSError):
            self._path(name).with_suffix(_RESERVED).unlink()

    def remove(self, name: str) -> None:
        self.settle(name)
        with suppress(OSError):
            self._path(name).unlink()

    def tidy(self) -> None:
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + KEEP_SECONDS / 10
            with suppress(OSError), self._alone():
                self._make_room(0)

    def _make_room(self, wanted: int) -> bool:
        """Removes what is old, and then the oldest until `wanted` more bytes fit."""
        files: dict[str, tuple[float, int]] = {}
        for item in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                status, stem = item.stat(), item.name.removesuffix(_RESERVED)
                written_at, size = files.get(stem, (0.0, 0))
                files[stem] = max(written_at, status.st_mtime), max(size, status.st_size, _BLOCK)
        files.pop("lock", None)
        excess = sum(size for _, size in files.values()) + wanted - self._max_bytes
        oldest_kept = time.time() - KEEP_SECONDS
        for stem, (written_at, size) in sorted(files.items(), key=lambda item: item[1]):
            if excess <= 0 and written_at > oldest_kept:
                break
            path = self._folder / stem
            with suppress(FileNotFoundError), path.open("rb") as file:
                if is_being_written(file):
                    continue
                path.unlink()
            path.with_suffix(_RESERVED).unlink(missing_ok=True)
            excess -= size
        return excess <= 0

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self._claim()
        with (self._folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _claim(self) -> None:
        """Makes the folder and checks that it is private, since its name can be guessed."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        status = self._folder.lstat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
        if not (is_private and stat.S_ISDIR(status.st_mode)):
            raise PermissionError(f"{self._folder} is not a folder private to this user")

    def _path(self, name: str) -> Path:
        return self._folder / hashlib.sha256(name.encode()).hexdigest()


def is_being_written(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
