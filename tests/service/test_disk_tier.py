import io
import os
import threading
from contextlib import closing

import pytest

from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.blob_store import Download
from compile_cache_service.storage.blobs import spool
from compile_cache_service.storage.blobs.disk_tier import DiskTier
from compile_cache_service.storage.blobs.folder import FolderStore
from tests.support.waiting import wait_until

A, B, C = (letter * 3 * MIB + b"end" for letter in (b"a", b"b", b"c"))
LIMIT = 7 * MIB


class Cold(FolderStore):
    """Counts reads, and calls `before_last_chunk` in each."""

    reads = 0

    def before_last_chunk(self):
        pass

    def open(self, name):
        self.reads += 1
        found = super().open(name)
        return found and Download(found.size, self._chunks(list(found.chunks)))

    def _chunks(self, chunks):
        yield from chunks[:-1]
        self.before_last_chunk()
        yield from chunks[-1:]


@pytest.fixture
def cold(tmp_path):
    store = Cold(tmp_path / "objects", tmp_path)
    for content in (A, B, C):
        store.put(digest_of(content), io.BytesIO(content))
    return store


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "spool"


@pytest.fixture
def tier(cold, folder):
    with closing(spool.Spool(folder, LIMIT)) as space, closing(DiskTier(cold, space)) as tier:
        yield tier


def read(tier, content):
    return tier.read_many([digest_of(content)])[0]


def is_idle(folder):
    return not list(folder.glob("*.reserved"))


def test_readers_get_the_start_of_a_blob_before_its_end_has_come(cold, tier):
    arrived = threading.Event()
    cold.before_last_chunk = arrived.wait
    hangs_up, *others = (tier.open(digest_of(A)).chunks for _ in range(3))
    starts = [next(chunks) for chunks in (hangs_up, *others)]
    hangs_up.close()
    arrived.set()
    assert [
        start + b"".join(rest) == A for start, rest in zip(starts[1:], others, strict=True)
    ] == [True, True]
    assert (read(tier, A) == A, cold.reads) == (True, 1)


def test_the_oldest_blob_makes_room_and_one_too_large_passes_by(cold, tier, folder):
    huge = bytes(LIMIT + 1)
    tier.put(digest_of(huge), io.BytesIO(huge))
    for content in (A, B, C, huge, B, C):
        assert read(tier, content) == content
        wait_until(lambda: is_idle(folder))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= LIMIT
    assert cold.reads == 4


def test_blobs_on_their_way_count_towards_the_limit(cold, tier, folder):
    arrived = threading.Event()
    cold.before_last_chunk = arrived.wait
    downloads = [tier.open(digest_of(content)) for content in (A, B, C)]
    reserved = len(list(folder.glob("*.reserved")))
    arrived.set()
    assert ([b"".join(each.chunks) for each in downloads] == [A, B, C], reserved) == (True, 2)


def test_a_copy_that_breaks_off_is_finished_from_the_cold_store(cold, tier):
    def fail_once():
        del cold.before_last_chunk
        raise Unavailable("S3 hung up")

    cold.before_last_chunk = fail_once
    assert (read(tier, A) == A, cold.reads) == (True, 2)


def test_a_file_that_a_killed_server_left_half_written_is_not_trusted(cold, tier, folder):
    read(tier, A)
    wait_until(lambda: is_idle(folder))
    [path] = [path for path in folder.iterdir() if path.name != "lock"]
    os.truncate(path, MIB)
    assert [read(tier, A) == A for _ in range(3)] == [True] * 3
    assert cold.reads == 3


def test_damaged_absent_and_deleted_blobs_are_not_kept(cold, tier):
    cold.put(digest_of(A), io.BytesIO(B))
    assert (read(tier, A) == B, read(tier, b"absent")) == (True, None)
    for content in (A, b"absent"):
        cold.put(digest_of(content), io.BytesIO(content))
        assert read(tier, content) == content
    tier.delete([digest_of(A)])
    assert read(tier, A) is None


def test_a_folder_that_others_can_write_is_refused(folder):
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(PermissionError, match="private"):
        spool.Spool(folder, LIMIT)
