"""A job uses a server again once it is back, pays little for distance, and loses nothing unseen."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import msgpack

from compile_cache.core import local
from compile_cache.protocol.revocations import Holdings
from tests.support.machines import NO_SERVER
from tests.support.waiting import wait_until


def stored(job, *names, **variables):
    writer = job(**variables)
    for name in names:
        writer.compile(name)
    assert writer.end()["stores"] == len(names)


@pytest.mark.parametrize("fault", ["silent", "rebuilding"])
def test_a_server_that_is_back_is_used_again(job, proxy, fault):
    stored(job, "a")
    is_back = threading.Event()

    def misbehave(request):
        if fault == "silent":
            is_back.wait(60)
        return None if is_back.is_set() else (503, {"Retry-After": "1"}, b"")

    proxy.rules["lookup"] = misbehave
    reader = job(URL=proxy.url, JOB="reader")
    assert [reader.get("a") for _ in range(3)] == [None] * 3
    is_back.set()
    assert wait_until(lambda: reader.get("a")) == "a"
    assert reader.end()["hits"] == 1


def test_a_dropped_connection_costs_one_retry(job, proxy, warnings):
    reader = job(URL=proxy.url)
    assert reader.get("a") is None
    stored(job, "b")

    def hang_up(request):
        del proxy.rules["lookup"]
        raise ConnectionResetError

    proxy.rules["lookup"] = hang_up
    assert reader.get("b") == "b"
    assert (reader.end(), warnings()) == ({"misses": 1, "hits": 1}, [])


def test_a_report_whose_answer_is_lost_is_not_sent_again(job, proxy):
    received = []

    def take_and_hang_up(request):
        received.append(request.forward()[0])
        raise ConnectionResetError

    proxy.rules["events"] = take_and_hang_up
    reader = job(URL=proxy.url)
    assert reader.get("a") is None
    reader.end()
    assert received == [204]


def test_misses_on_a_distant_server_stop_asking(job, proxy):
    stored(job, "early")
    proxy.rules["lookup"] = lambda request: time.sleep(0.06)
    reader = job(URL=proxy.url, JOB="reader")
    assert [reader.get(f"first {n}") for n in range(3)] == [None] * 3
    wait_until(lambda: proxy.seen["directory"] >= 2)
    asked = proxy.seen["lookup"]
    assert [reader.get(f"absent {n}") for n in range(100)] == [None] * 100
    assert proxy.seen["lookup"] == asked
    stored(job, "late")
    listed = proxy.seen["directory"]
    wait_until(lambda: proxy.seen["directory"] >= listed + 3)
    assert [reader.get("early"), reader.get("late")] == ["early", "late"]


def test_a_server_without_a_directory_is_asked_for_each_key(job, proxy, warnings):
    proxy.rules["lookup"] = lambda request: time.sleep(0.03)
    proxy.rules["directory"] = lambda request: (404, {}, b"")
    reader = job(URL=proxy.url)
    assert [reader.get(f"absent {n}") for n in range(20)] == [None] * 20
    assert (proxy.seen["lookup"], proxy.seen["directory"], warnings()) == (20, 1, [])


def choose(tuner, content):
    lookup = tuner.lookup("winner", "autotune")
    return lambda: lookup.agree({"content": content}, 1.0)["content"]


def test_ranks_agree_on_a_choice_before_any_upload(job, proxy):
    may_upload = threading.Event()
    proxy.rules["publish"] = lambda request: may_upload.wait(60) and None
    tuners = [job(URL=proxy.url) for _ in range(4)]
    choices = [choose(tuner, bytes([number])) for number, tuner in enumerate(tuners)]
    with ThreadPoolExecutor() as pool:
        [winner] = set(pool.map(lambda agree: agree(), choices))
    assert proxy.seen["publish"] == 0
    may_upload.set()
    assert sorted(tuner.end().get("stores", 0) for tuner in tuners) == [0, 0, 0, 1]
    assert job().get("winner", "autotune") == winner.decode()


def test_a_result_larger_than_the_local_folder_is_uploaded_and_then_pruned(job, tmp_path):
    writer = job("small", LOCAL_SIZE="1MB")
    writer.compile("large", os.urandom(2 << 20).hex())
    assert writer.end() == {"misses": 1, "stores": 1}
    assert list(tmp_path.glob("small/*/*/blobs/*")) == []


def test_a_result_that_is_never_uploaded_is_counted(job, admin, monkeypatch):
    monkeypatch.setattr(local, "_SPARED_SECONDS", 0.0)
    offline = job("small", LOCAL_SIZE="1MB", URL=NO_SERVER)
    offline.compile("large", os.urandom(2 << 20).hex())
    offline.compile("waiting")
    assert offline.end() == {"errors": 2, "store_failures": 2}
    assert sorted(reason for reason in offline.reasons if "not stored" in reason) == [
        "a result is not stored: it was not uploaded, and waits on this machine for the next run",
        "a result is not stored: it was removed from this machine before its upload",
    ]


def test_a_folder_that_another_user_made_does_not_turn_the_cache_off(job, tmp_path, monkeypatch):
    make_folder = Path.mkdir

    def unless_theirs(path, *args, **kwargs):
        if path.is_relative_to(tmp_path / "theirs"):  # the tests may run as root
            raise PermissionError
        make_folder(path, *args, **kwargs)

    monkeypatch.setattr(Path, "mkdir", unless_theirs)
    monkeypatch.setattr(local.tempfile, "gettempdir", lambda: str(tmp_path))
    stored(job, "a", machine="theirs")


def test_a_machine_with_many_copies_names_them_only_once(job, proxy, admin):
    stored(job, *map(str, range(150)), machine="host")
    named = []
    proxy.rules["revocations"] = lambda request: named.append(
        len(msgpack.decode(request.body, type=Holdings).refs)
    )
    job("host", URL=proxy.url).end()
    admin.purge(key=job().lookup("149").key)
    job("host", URL=proxy.url).end()
    assert named[-1:] == [0]
    offline = job("host", URL=NO_SERVER)
    assert [offline.get("148"), offline.get("149")] == ["148", None]
