"""Keeps this machine's copies of entries, which its processes share.

    <folder>/v1-<uid>/<namespace>@<digest of the back end's URL>/
        entries/<kind>-<key>/<variant>   a LocalCopy, as msgpack
        blobs/<digest>
        outbox/<kind>-<key>-<variant>    empty; the copy awaits upload
        .audited                         see revocations.py

Files appear by rename, a blob before the LocalCopy that names it, so no lock is needed.
"""

import fcntl
import hashlib
import itertools
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from compile_cache.protocol.entries import Blob, Manifest, Ref
from compile_cache.protocol.names import digest_of

_BLOCK = 4096
_ENTRY_FOLDER = re.compile(r"([a-z][a-z0-9_]{0,31})-([0-9a-f]{64})")
# The folder is measured each time this share of its limit has been written.
_SLACK = 1 / 8
# Pruning spares what awaits upload for this long. After that the limit wins.
_SPARED_SECONDS = 600.0


class LocalCopy(msgspec.Struct, frozen=True):
    """Describes one variant of an entry that this machine holds."""

    manifest: Manifest
    time: float  # when it was compiled or downloaded, by this machine's clock
    # This is set if a job that may write compiled it here. No other copy is ever uploaded.
    own: bool = False
    replace: bool = False  # the server's copy of this variant proved unusable
    # It came from the server, and is good only while the server lists it.
    downloaded: bool = False
    held_since: float | None = None  # the `time` of the copy of this variant that it replaced

    @property
    def age_seconds(self) -> float:
        return max(0.0, time.time() - self.time)


def write_atomically(path: Path, data: bytes, *, executable: bool = False) -> None:
    """Writes by rename, with a compiler's usual permissions, so that shared folders still work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(temporary, flags, 0o777 if executable else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def home_name(url: str, namespace: str) -> str:
    return f"{namespace}@{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"


def _visible(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except FileNotFoundError:
        return []


class LocalTier:
    """Keeps one back end's entries and the upload outbox on disk, within a size limit."""

    def __init__(self, folder: Path, url: str, namespace: str, max_bytes: int) -> None:
        self._root = folder / (name := f"v1-{os.getuid()}")
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except PermissionError:  # another user made the folder
            self._root = Path(tempfile.gettempdir(), f"compile_cache-{name}")
        self._home = self._root / home_name(url, namespace)
        self._max_bytes = max_bytes
        self._is_overfull = False
        self._claim_root()

    def adopt_released_copies(self) -> None:
        """Takes over the folder of release 0.1, which was named by its namespace alone."""
        with suppress(OSError):  # there is none, or this back end has copies already
            self._home.with_name(self._home.name.rpartition("@")[0]).rename(self._home)

    def _claim_root(self) -> None:
        """Makes sure that no other user can write to the folder, since entries are code."""
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self._root.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{self._root} is not private to this user")

    def copies(self, ref: Ref) -> list[LocalCopy]:
        """Returns this machine's variants of the key, newest first."""
        found = filter(None, map(self._read_copy, _visible(self._folder(ref))))
        return sorted((it for it in found if it.manifest.ref == ref), key=lambda it: -it.time)

    def refs(self, limit: int | None = None) -> list[Ref]:
        with suppress(FileNotFoundError), os.scandir(self._home / "entries") as folders:
            names = (_ENTRY_FOLDER.fullmatch(folder.name) for folder in folders)
            return [Ref(*name.groups()) for name in itertools.islice(filter(None, names), limit)]
        return []

    @property
    def revocation_note(self) -> Path:
        return self._home / ".audited"

    @contextmanager
    def revocation_lock(self) -> Iterator[bool]:
        """Yields False while another process of this machine is checking the copies."""
        if not self._home.exists():
            yield False
            return
        # Unlike flock's, this lock does not pass to a forked child.
        with (self._home / ".audit").open("wb") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = True
            except OSError as error:  # a file system with no locks fails in another way
                is_free = not isinstance(error, BlockingIOError | PermissionError)
            yield is_free

    def add(self, copy: LocalCopy) -> None:
        self._write(self._path(copy.manifest), msgspec.msgpack.encode(copy))

    def remove(self, manifest: Manifest) -> None:
        self.dequeue(manifest)
        self._path(manifest).unlink(missing_ok=True)

    def store(self, copy: LocalCopy, data: bytes) -> None:
        """Saves a new result, and queues its upload before anything is pruned."""
        self._claim_root()
        encoded = msgspec.msgpack.encode(copy)
        write_atomically(self._blob_path(copy.manifest.blob), data)
        write_atomically(self._path(copy.manifest), encoded)
        if copy.own:
            self.enqueue(copy.manifest)
        self._count(len(data) + len(encoded))

    def has_blob(self, blob: Blob) -> bool:
        return self._blob_path(blob).exists()

    def read_blob(self, blob: Blob) -> bytes | None:
        """Returns the blob's bytes, or None if it is absent or damaged."""
        path = self._blob_path(blob)
        try:
            data = path.read_bytes()
            os.utime(path)
        except FileNotFoundError:
            return None
        if digest_of(data) == blob.digest:
            return data
        path.unlink(missing_ok=True)
        return None

    def write_blob(self, blob: Blob, data: bytes) -> None:
        self._write(self._blob_path(blob), data)

    def enqueue(self, manifest: Manifest) -> None:
        write_atomically(self._marker(manifest), b"")

    def dequeue(self, manifest: Manifest) -> None:
        self._marker(manifest).unlink(missing_ok=True)

    def is_queued(self, manifest: Manifest) -> bool:
        return os.access(self._marker(manifest), os.F_OK)

    def outbox(self, on_lost: Callable[[Ref], None] = lambda ref: None) -> Iterator[LocalCopy]:
        for marker in _visible(self._home / "outbox"):
            entry, _, variant = marker.name.rpartition("-")
            copy = self._read_copy(self._home / "entries" / entry / variant)
            if copy and copy.own:
                yield copy
            else:
                with suppress(FileNotFoundError):  # another process has dealt with it
                    marker.unlink()
                    if copy is None and (name := _ENTRY_FOLDER.fullmatch(entry)):
                        on_lost(Ref(*name.groups()))

    def prune_if_overfull(self) -> None:
        """Prunes again if the last pruning had to spare files that awaited upload."""
        if self._is_overfull:
            self._prune()

    def _folder(self, ref: Ref) -> Path:
        return self._home / "entries" / f"{ref.kind}-{ref.key}"

    def _path(self, manifest: Manifest) -> Path:
        return self._folder(manifest.ref) / manifest.variant

    def _blob_path(self, blob: Blob) -> Path:
        return self._home / "blobs" / blob.digest

    def _marker(self, manifest: Manifest) -> Path:
        return self._home / "outbox" / f"{manifest.kind}-{manifest.key}-{manifest.variant}"

    def _read_copy(self, path: Path) -> LocalCopy | None:
        try:
            return msgspec.msgpack.decode(path.read_bytes(), type=LocalCopy)
        except (FileNotFoundError, msgspec.DecodeError):  # pruned, or cut short by a power loss
            return None

    def _write(self, path: Path, data: bytes) -> None:
        self._claim_root()  # again: jobs wipe their cache folders while they run
        write_atomically(path, data)
        self._count(len(data))

    def _count(self, size: int) -> None:
        # The tally's length counts the blocks that all processes wrote since the last pruning.
        with (self._root / ".tally").open("ab") as tally:
            tally.write(bytes(size // _BLOCK + 1))
            if tally.tell() * _BLOCK > self._max_bytes * _SLACK:
                tally.truncate(0)
                self._prune()

    def _prune(self) -> None:
        """Removes the least recently used files, of every namespace."""
        files = []
        for folder, _, names in os.walk(self._root):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in files) - self._max_bytes * (1 - _SLACK)
        spared = self._awaiting_upload() if excess > 0 else set()
        for _, size, path in sorted(files):
            if excess <= 0:
                break
            if (
                path in spared
                or path.parent.name == "outbox"
                or path.name == self.revocation_note.name
            ):
                continue
            excess -= size
            path.unlink(missing_ok=True)
            if path.parent.parent.name == "entries":
                with suppress(OSError):  # other variants remain
                    path.parent.rmdir()
        self._is_overfull = excess > 0

    def _awaiting_upload(self) -> set[Path]:
        paths = set()
        for marker in self._root.glob("*/outbox/[!.]*"):
            home = marker.parent.parent
            path = home.joinpath("entries", *marker.name.rsplit("-", 1))
            if (copy := self._read_copy(path)) and copy.age_seconds < _SPARED_SECONDS:
                paths |= {path, home / "blobs" / copy.manifest.blob.digest}
        return paths

    def touch(self, manifest: Manifest) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._path(manifest))
