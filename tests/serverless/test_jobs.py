"""Jobs on a folder, a bucket, an archive, and several of them in order."""

import os
import socket
import stat
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from compile_cache.errors import ServerError
from compile_cache.store_format import layout
from compile_cache.stores import open_store
from compile_cache.stores.folder import Folder
from tests.faults.s3_proxy import s3_proxy
from tests.serverless.conftest import ask
from tests.support.machines import NO_SERVER
from tests.support.servers import cachectl


def compiled(job, *names, **variables):
    writer = job(**variables)
    for name in names:
        writer.compile(name)
    return writer.end()


@pytest.fixture
def archive(job, folder, tmp_path):
    compiled(job, "baked")
    ask(folder, "export", tmp_path / "model.cache")
    return tmp_path / "model.cache"


def test_what_one_machine_stores_another_loads(job, place, warnings):
    assert compiled(job, "a", "b", URL=place) == {"misses": 2, "stores": 2}
    assert compiled(job, "a", "b", "c", URL=place) == {"hits": 2, "misses": 1, "stores": 1}
    assert compiled(job, "a", URL=place, NAMESPACE="other") == {"misses": 1, "stores": 1}
    assert warnings() == []


@pytest.mark.parametrize("harm", ["damaged", "gone"])
def test_a_bad_blob_is_never_loaded_and_is_replaced(job, place, harm):
    compiled(job, "a", URL=place)
    store = open_store(place)
    [name] = store.names(layout.BLOBS)
    store.delete(name) if harm == "gone" else store.put(name, store.get(name)[:-1] + b"!")
    assert "hits" not in compiled(job, "a", URL=place)
    assert compiled(job, "a", URL=place) == {"hits": 1}


def test_signatures_are_checked(job, tmp_path):
    public = cachectl("keygen", tmp_path / "key").stdout
    compiled(job, "unsigned")
    compiled(job, "signed", SIGNING_KEY_FILE=tmp_path / "key")
    reader = job(TRUSTED_KEYS=public)
    assert (reader.get("signed"), reader.get("unsigned")) == ("signed", None)


def test_a_start_makes_ten_requests_and_one_for_each_blob(job, bucket, s3, monkeypatch):
    compiled(job, *(f"other {n}" for n in range(60)), URL=bucket, JOB="other")
    names = [f"graph {n}" for n in range(40)]
    compiled(job, *names, URL=bucket, JOB="ours")
    with s3_proxy(s3) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.s3.endpoint_url)
        assert compiled(job, *names, URL=bucket, JOB="ours") == {"hits": 40}
    assert proxy.count("GET", "/blobs/") == 40
    assert len(proxy.requests) <= 10 + 40


def test_a_purge_reaches_snapshots_and_the_copies_on_machines(job, place):
    compiled(job, "a", "b", URL=place, machine="warm")
    key = job(URL=place).lookup("a").key
    assert ask(place, "purge", key, "--yes")["entries"] == 1
    for machine in (None, "warm"):
        reader = job(machine, URL=place)
        assert (reader.get("a"), reader.get("b")) == (None, "b")


def test_a_quarantine_holds_until_a_purge(job, place):
    compiled(job, "a", URL=place)
    verifier = job(URL=place)
    lookup = verifier.lookup("a")
    lookup.mismatch(next(lookup.candidates()), "it differs")
    verifier.end()
    compiled(job, "a", URL=place)
    assert job(URL=place).get("a") is None
    assert ask(place, "purge", lookup.key, "--yes")["quarantines_lifted"] == 1
    compiled(job, "a", URL=place)
    assert job(URL=place).get("a") == "a"


def test_writers_that_race_leave_one_whole_result(job, place):
    writers = [job(URL=place) for _ in range(6)]
    lookups = [writer.lookup("a") for writer in writers]
    for number, (writer, lookup) in enumerate(zip(writers, lookups, strict=True)):
        writer.store(lookup, f"by {number}")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda writer: writer.end(), writers))
    reader = job(URL=place)
    assert reader.get("a") in [f"by {number}" for number in range(6)]
    assert reader.end() == {"hits": 1}


@pytest.mark.parametrize("family", [layout.NOTICES, layout.BLOBS, layout.MANIFESTS])
def test_a_writer_that_dies_leaves_nothing_to_load(job, monkeypatch, family):
    def put(self, name, data, *, real=Folder.put, **options):
        if name.startswith(family):
            real(self, layout.new_record_name(layout.PARTIAL, 0), data[: len(data) // 2])
            raise ServerError("the writer died")
        real(self, name, data, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", put)
        assert compiled(job, "a") == {"misses": 1, "store_failures": 1}
    assert compiled(job, "a") == {"misses": 1, "stores": 1}


def test_ranks_of_one_host_compile_once(job, place):
    first, second = (job("host", URL=place) for _ in range(2))
    lookup, found = first.claim("a")
    assert found is None
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(second.claim, "a")
        threading.Event().wait(0.5)
        first.store(lookup)
        lookup.release()
        assert waiting.result(60)[1] == "a"


def test_files_get_the_folders_permissions_whatever_the_umask(job, folder):
    Path(folder).mkdir()
    Path(folder).chmod(0o2770)
    before = os.umask(0o077)
    try:
        compiled(job, "a")
    finally:
        os.umask(before)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in Path(folder).rglob("*")}
    assert modes == {0o2770, 0o660}


def test_an_archive_is_read_in_place_by_anyone(job, archive, warnings):
    content = archive.read_bytes()
    assert archive.stat().st_mode & stat.S_IROTH
    counts = compiled(job, "baked", "new", URL=archive)
    assert (counts["hits"], counts["misses"], warnings()) == (1, 1, [])
    assert archive.read_bytes() == content


@pytest.mark.parametrize("damage", [lambda it: it[:-1], lambda it: it[:-1] + b"!", lambda it: b""])
def test_a_damaged_archive_loads_nothing(job, archive, warnings, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    assert job(URL=archive).get("baked") is None
    [warning] = warnings()
    assert any(word in warning for word in ("truncated", "damaged", "empty"))


def test_a_slow_import_does_not_count_against_a_bucket_in_front(bucket, folder):
    program = """
    from compile_cache.core.chain import Chain
    from compile_cache.protocol.entries import Lookup, Ref
    from compile_cache.settings import read_settings
    import sys, time

    class Slow:
        def find_spec(self, name, *_):
            time.sleep(3 * (name == "botocore"))

    sys.meta_path.insert(0, Slow())
    chain = Chain(read_settings({"COMPILE_CACHE_URL": sys.argv[1]}), lambda *_: None)
    chain.lookup(Lookup([Ref("fx", "a" * 64)]), *[lambda *_: None] * 3)
    print(chain.unanswered)
    """
    command = [sys.executable, "-c", textwrap.dedent(program), f"{bucket},{folder}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("{}\n", "")


def test_lookups_fall_through_and_the_first_writable_place_takes_writes(
    job, archive, own_server, tmp_path, warnings
):
    last = tmp_path / "last"
    compiled(job, "far", URL=last)
    counts = compiled(job, "baked", "far", "new", URL=f"{archive}, {own_server.url}/ ,{last}")
    assert counts == {"hits": 2, "misses": 1, "stores": 1}
    assert (own_server.stats()["entries"], ask(last, "stats")["entries"]) == (1, 1)
    assert warnings() == []


def test_a_dead_place_does_not_hide_the_others(job, archive, folder, warnings):
    for url in (f"{NO_SERVER},{archive}", f"{archive}.absent,{folder}"):
        assert job(URL=url).get("baked") == "baked"
    assert len(warnings()) == 1


@pytest.mark.parametrize(
    ("url", "cause"),
    [("{tmp}/no/such/folder", "does not exist"), ("{tmp}/model.cach", "does not exist")],
)
def test_a_mistyped_path_gives_one_warning(job, tmp_path, warnings, url, cause):
    assert "hits" not in compiled(job, "a", "b", URL=url.format(tmp=tmp_path))
    [warning] = warnings()
    assert cause in warning
    assert not Path(url.format(tmp=tmp_path)).exists()


@pytest.mark.parametrize("fault", ["bucket", "credentials"])
def test_a_bucket_that_cannot_be_used_gives_one_warning(job, bucket, warnings, monkeypatch, fault):
    if fault == "credentials":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    url = "s3://no-such-bucket/x" if fault == "bucket" else bucket
    assert "hits" not in compiled(job, "a", "b", URL=url)
    [warning] = warnings()
    assert fault in warning.partition(" failed: ")[2]
    assert cachectl("doctor", "--skip-torch", "--url", "/no/such/folder").returncode == 3


def test_a_silent_bucket_or_a_dead_mount_times_out(job, bucket, folder, monkeypatch):
    # Opening a pipe that nobody writes to blocks, as any call on a dead mount does.
    marker = Path(folder, layout.IN_A_FOLDER, layout.FORMAT_MARKER)
    marker.parent.mkdir(parents=True)
    os.mkfifo(marker)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        for url in (bucket, folder):
            counts = compiled(job, "a", "b", URL=url, TIMEOUT="0.5")
            assert counts == {"timeouts": 2, "store_failures": 2}
