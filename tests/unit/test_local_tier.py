import os

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from compile_cache.core import bundle
from compile_cache.core.local import LocalTier
from compile_cache.errors import DamagedEntry
from compile_cache.protocol.entries import Blob
from compile_cache.protocol.names import digest_of


def put(tier, data):
    blob = Blob(digest_of(data), len(data))
    tier.write_blob(blob, data)
    return blob


def test_the_tier_stays_within_its_size_and_keeps_what_is_used(tmp_path):
    limit = 1_000_000
    tiers = [LocalTier(tmp_path, "http://cache", namespace, limit) for namespace in ("a", "b")]
    used, unused = put(tiers[0], b"used"), put(tiers[0], b"unused")
    for index in range(100):
        put(tiers[index % 2], os.urandom(40_000))
        assert tiers[0].read_blob(used) == b"used"
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= limit
    assert tiers[0].read_blob(unused) is None


def test_the_tier_is_private(tmp_path):
    LocalTier(tmp_path, "http://cache", "default", 1000)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]


@given(st.dictionaries(st.text(), st.binary()))
def test_a_bundle_gives_back_its_files(files):
    assert bundle.unpack(bundle.pack(files)) == files


@given(st.binary(max_size=20).filter(lambda data: not data.startswith(b"\x28\xb5")))
def test_other_bytes_are_a_damaged_entry(data):
    with pytest.raises(DamagedEntry):
        bundle.unpack(data)


def test_unpacking_is_bounded(monkeypatch):
    monkeypatch.setattr(bundle, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(DamagedEntry, match="more than the limit"):
        bundle.unpack(zstandard.compress(bytes(1001)))
