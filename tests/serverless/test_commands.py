"""`cachectl` on a folder, a bucket or an archive, and a server beside jobs that bypass it."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import urllib3

from compile_cache.store_format import inbox, layout
from compile_cache.stores import open_store
from compile_cache.stores.folder import Folder
from tests.serverless.conftest import ask, endpoint
from tests.serverless.test_jobs import archive, compiled  # noqa: F401
from tests.support.servers import CACHECTL, Server, cachectl, clean_environment, redis_server
from tests.support.waiting import wait_until


def post_gc(server):
    answer = urllib3.request("POST", f"{server.url}/v1/gc", json={})
    return answer.json()


def test_every_report_works_without_a_server(job, place):
    compiled(job, "a", "b", URL=place, JOB="train")
    reader = job(URL=place, JOB="train")
    changed = reader.lookup("a")
    changed.set_key(lambda: {"the name": "a", "the dtype": "float16"})
    assert (reader.get("a"), reader.load(changed)) == ("a", None)
    reader.end()
    before = sorted(open_store(place).names("v1/"))

    stats = ask(place, "stats")
    assert [stats[name] for name in ("entries", "hits", "misses")] == [2, 1, 3]
    assert [(it["job"], it["run"]) for it in ask(place, "jobs")["jobs"]] == [
        ("train", 2),
        ("train", 1),
    ]
    assert "float16" in str(ask(place, "explain", changed.key)["explanations"])
    hits = {entry["function"]: entry["hits"] for entry in ask(place, "ls")["entries"]}
    assert hits == {"a": 1, "b": 0}
    assert ask(place, "show", reader.lookup("b").key[:12])["function"] == "b"
    assert ask(place, "doctor", "--skip-torch")["ok"]
    assert sorted(open_store(place).names("v1/")) == before


def test_an_archive_answers_and_explains_this_hosts_misses(job, archive, tmp_path):  # noqa: F811
    compiled(job, "baked", "new", machine="host", URL=archive)
    stats = ask(archive, "stats", COMPILE_CACHE_LOCAL_DIR=str(tmp_path / "host"))
    assert [stats[name] for name in ("entries", "hits", "misses")] == [1, 1, 1]
    assert ask(archive, "doctor", "--skip-torch")["ok"]
    refused = cachectl("purge", "--all", "--yes", "--url", archive)
    assert (refused.returncode, "read-only" in refused.stderr) == (2, True)
    assert ask(tmp_path / "new", "import", archive)["imported"] == 1
    assert job(URL=tmp_path / "new").get("baked") == "baked"


def test_gc_evicts_what_went_unused_and_spares_uploads(job, folder, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 10 * 86400)
        compiled(job, "used", "unused")
    assert compiled(job, "used") == {"hits": 1}
    store = open_store(folder)
    old, young = (f"{layout.BLOBS}default/{digit * 2}/sha256-{digit * 64}" for digit in "ab")
    for name in (old, young):
        store.put(name, b"nothing names this")
    os.utime(Path(folder, layout.IN_A_FOLDER, old), (1, 1))
    result = ask(folder, "gc", "--ttl", "5d")
    assert (result["expired_entries"], result["deleted_blobs"]) == (1, 2)
    assert (store.get(old), store.get(young)) == (None, b"nothing names this")
    reader = job()
    assert (reader.get("used"), reader.get("unused")) == ("used", None)


def test_gc_does_not_take_what_only_a_server_saw_used(job, folder, tmp_path, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 10 * 86400)
        compiled(job, "old")
    store = open_store(folder)
    with Server(tmp_path, "--store", folder):
        wait_until(lambda: store.get(layout.SERVED))
        refused = cachectl("gc", "--ttl", "5d", "--url", folder)
        assert (refused.returncode, "give the limits to" in refused.stderr) == (1, True)
        assert "A server is using" in cachectl("stats", "--url", folder).stderr
    for days_since_it_stopped, expired in [(4, 0), (6, 1)]:
        store.put(layout.SERVED, b"%d" % (now - days_since_it_stopped * 86400))
        assert ask(folder, "gc", "--ttl", "5d")["expired_entries"] == expired


@pytest.fixture(params=["data folder", "store", "container", "redis"])
def served(request, folder, tmp_path):
    """A place, and a server for it that has not been started."""
    if request.param == "data folder":
        yield str(tmp_path / "data"), Server(tmp_path)
    elif request.param == "redis":
        url = request.getfixturevalue("bucket")
        with redis_server(tmp_path / "redis") as redis_url:
            yield url, Server(tmp_path, "--store", url, "--redis-url", redis_url, **endpoint())
    else:
        url = folder if request.param == "store" else request.getfixturevalue("container")
        yield url, Server(tmp_path, "--store", url)


def test_a_server_takes_over_and_jobs_go_on_beside_it(job, served):
    place, server = served
    compiled(job, "before", URL=place)
    with server:
        assert compiled(job, "before", "served", URL=server.url) == {
            "hits": 1,
            "misses": 1,
            "stores": 1,
        }
        assert compiled(job, "served", "beside", URL=place) == {"hits": 1, "misses": 1, "stores": 1}
        # A job has written a blob, and not yet its manifest.
        store, digest = open_store(place), "sha256-" + "c" * 64
        store.put(*inbox.as_object(inbox.Notice(uploads={digest: []})))
        store.put(f"{layout.BLOBS}default/cc/{digest}", b"on its way")
        assert post_gc(server).get("deleted_blobs", 0) == 0
        assert job(URL=server.url).get("beside") == "beside"

        ask(place, "purge", job(URL=place).lookup("before").key, "--yes")
        wait_until(lambda: (server.stats()["entries"], server.stats()["misses"]) == (2, 3))
        assert job(URL=server.url).get("before") is None
    assert "Traceback" not in server.output()


def test_a_server_that_missed_notices_rebuilds_its_index(job, folder, tmp_path, monkeypatch):
    with Server(tmp_path, "--store", folder) as server:
        pass
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 10 * 86400)
        compiled(job, "old")
    ask(folder, "gc")
    assert len(list(Folder(Path(folder), may_create=False).names(layout.NOTICES))) == 1
    with server:
        wait_until(lambda: server.stats()["entries"] == 1)


def test_the_dashboard_of_a_folder_lets_in_only_its_link(job, folder):
    compiled(job, "a")
    command = [*CACHECTL, "dashboard", "--no-browser", "--url", folder]
    with subprocess.Popen(
        command, env=clean_environment(), stdout=subprocess.PIPE, text=True
    ) as it:
        try:
            url, token = re.search(r"(http://\S+)/#token=(\w+)", it.stdout.readline()).groups()
            assert urllib3.request("GET", f"{url}/v1/stats").status == 401
            headers = {"Authorization": f"Bearer {token}"}
            compiled(job, "b")
            wait_until(
                lambda: (
                    urllib3.request("GET", f"{url}/v1/stats", headers=headers).json()["entries"]
                    == 2
                )
            )
        finally:
            it.terminate()
    assert it.returncode == 0
