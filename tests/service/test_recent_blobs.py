from types import SimpleNamespace

from compile_cache.protocol.names import digest_of
from compile_cache_service.storage import recent_blobs
from compile_cache_service.storage.recent_blobs import MAX_BYTES, SECONDS, RecentBlobs


def test_sound_blobs_are_held_for_a_moment_while_there_is_room(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(recent_blobs, "time", SimpleNamespace(monotonic=lambda: now[0]))
    store = {digest_of(it): it for it in (b"small", bytes(MAX_BYTES))} | {digest_of(b"x"): b"y"}
    names, contents, recent = list(store), list(store.values()), RecentBlobs()

    def read():
        return recent.read(names, lambda wanted: list(map(store.get, wanted)))

    assert read() == contents
    store.clear()
    assert read() == [b"small", None, None]
    now[0] += 2 * SECONDS
    assert read() == [None, None, None]
