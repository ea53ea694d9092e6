"""`cachectl export` and `cachectl import`, between real servers."""

import io
import json
import os
import pty
import random
import subprocess
import uuid

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_cache.protocol.archive import MAGIC, Header, Item
from compile_cache.protocol.entries import Offer, Signature
from compile_cache.protocol.frames import frame
from compile_cache.store_format.layout import blob_name
from compile_cache.store_format.records import BlobId
from compile_cache.stores.archive import BadArchive, Reader
from tests.service.conftest import credentials, store  # noqa: F401
from tests.service.protocol_client import Client, event, key, manifest, ref
from tests.support.servers import CACHECTL, Server, cachectl, clean_environment

LARGE = random.Random(0).randbytes(3 << 20)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The importing server."""
    with Server(tmp_path_factory.mktemp("importing")) as server:
        yield server
    assert "Traceback" not in server.output()


@pytest.fixture
def source(other):
    """For tests in which the kind of storage plays no part."""
    return Client(other.url, uuid.uuid4().hex)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a file.cache"


def run(where, *args):
    done = cachectl(*args, "--json", "--url", where.url)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def export(client, file, *args):
    return run(client, "export", file, "--namespace", client.namespace, *args)


def manifests(data):
    return [r.manifest for r in Reader(io.BytesIO(data).read).records() if isinstance(r, Item)]


def counts(groups):
    return {reason: group["count"] for reason, group in groups.items()}


def test_a_namespace_arrives_whole_and_a_second_import_changes_nothing(client, other, file):
    signature = Signature("ed25519", b"key", b"statement", b"value")
    stored = [
        client.store("graph", parts={"input 0": "float32"}, signature=signature),
        client.store("graph", b"newer", variant=1),
        client.store("large", LARGE),
        client.store("empty", b""),
    ]
    assert export(client, file)["variants"] == 4
    result = run(other, "import", file)
    assert (result["imported"], result["skipped"]) == (4, {})
    assert result["uploaded_bytes"] == sum(each.blob.size for each in stored)

    arrived = Client(other.url, client.namespace)
    assert arrived.entry("graph") == client.entry("graph")
    assert arrived.get_blob(LARGE) == LARGE
    export(arrived, file)
    encoded = msgspec.msgpack.encode
    assert sorted(map(encoded, manifests(file.read_bytes()))) == sorted(map(encoded, stored))

    again = run(other, "import", file)
    assert (again["imported"], again["uploaded_bytes"]) == (0, 0)
    assert counts(again["skipped"]) == {"exists": 4}


def test_a_job_brings_what_it_read_and_wrote_with_all_that_those_need(client, file):
    job = f"Träin & {uuid.uuid4().hex}"
    client.store("kernel", kind="cpp", job="earlier")
    client.store("graph", job="earlier", needs=[ref("kernel", "cpp"), ref("purged")])
    client.store("read", kind="aot", job="earlier", needs=[ref("graph")])
    client.store("written", job=job)
    client.store("purged", job="earlier")
    client.store("unrelated", job="earlier")
    client.purge(key=key("purged"))
    client.report(event("hit", "read", "aot"), event("miss", "never stored"), job=job)

    result = run(client, "export", "--job", f" {job.upper()}\n", "-o", file)
    wanted = {key(name) for name in ("kernel", "graph", "read", "written")}
    assert {each.key for each in manifests(file.read_bytes())} == wanted
    assert (counts(result["omitted"]), result["covers_reads"]) == ({"purged": 1}, True)


def test_what_is_damaged_in_the_store_is_left_out_and_named(client, store, file):  # noqa: F811
    contents = {"good": b"good", "flipped": b"flipped", "large": LARGE, "gone": b"gone"}
    names = {
        name: blob_name(BlobId(client.namespace, client.store(name, content).blob.digest))
        for name, content in contents.items()
    }
    store.put(names["flipped"], io.BytesIO(b"Flipped"))
    store.put(names["large"], io.BytesIO(LARGE[::-1]))
    store.delete([names["gone"]])
    result = export(client, file)
    assert counts(result["omitted"]) == {"its blob is damaged": 2, "its blob is missing": 1}
    assert [each.key for each in manifests(file.read_bytes())] == [key("good")]


def test_more_entries_than_a_page_or_a_batch_go_to_another_namespace(source, other, file):
    source.put_blob(b"shared")
    for page in range(2):
        source.publish([Offer(manifest(f"{page}-{n}", b"shared")) for n in range(550)])
    assert export(source, file)["variants"] == 1100
    target = Client(other.url, uuid.uuid4().hex)
    result = run(other, "import", file, "--namespace", target.namespace.upper())
    assert (result["imported"], result["uploaded_bytes"]) == (1100, len(b"shared"))
    assert target.stats()["entries"] == 1100


def test_what_was_withdrawn_since_stays_out_unless_asked_for(source, other, file):
    for name in ("kept", "purged", "quarantined"):
        source.store(name)
    export(source, file)
    source.purge(key=key("purged"))
    source.quarantine("quarantined", "it differed")

    said = other.cachectl("import", file).stdout
    assert f"--restore-purged brings them back ({source.namespace}/fx/{key('purged')[:12]})" in said
    assert source.entry("purged").variants == []
    result = run(other, "import", file, "--restore-purged")
    assert (result["imported"], counts(result["skipped"])) == (1, {"exists": 1, "quarantined": 1})


@pytest.fixture(scope="module")
def archive(other):
    client = Client(other.url, "sample")
    client.store("first")
    client.store("second", parts={"input 0": "float32"})
    return client.request("GET", "/v1/export?namespace=sample").data


def test_every_truncation_and_every_changed_byte_is_noticed(archive):
    assert len(manifests(archive)) == 2
    for place in range(1, len(archive)):
        with pytest.raises(BadArchive, match="truncated"):
            manifests(archive[:place])
        with pytest.raises(BadArchive):
            manifests(archive[:place] + bytes([archive[place] ^ 1]) + archive[place + 1 :])


@given(st.data())
def test_any_splice_is_refused(archive, data):
    start = data.draw(st.integers(0, len(archive)))
    changed = archive[:start] + data.draw(st.binary(min_size=1)) + archive[start:]
    with pytest.raises(BadArchive):
        manifests(changed)


def test_a_failure_of_the_store_midway_is_passed_on_and_leaves_no_file(source, other, file):
    blob = BlobId(source.namespace, source.store("unreadable").blob.digest)
    path = other.data_dir / "objects" / blob_name(blob)
    path.unlink()
    path.symlink_to(path)
    done = other.cachectl("export", file, "--namespace", source.namespace)
    path.unlink()
    assert done.returncode == 3
    assert "is incomplete, because the server failed" in done.stderr
    assert list(file.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data.replace(b"float32", b"float64"), "checksum does not match"),
        (lambda data: b"PK" + data, "is not a file that `cachectl export` wrote"),
        (lambda _: MAGIC + frame(Header(2, created_at=0)), "has format 2"),
    ],
)
def test_a_bad_file_imports_nothing(archive, source, other, file, spoil, words):
    file.write_bytes(spoil(archive))
    done = other.cachectl("import", file, "--namespace", source.namespace)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert words in done.stderr
    assert source.stats()["variants"] == 0
    assert source.get_blob(b"first") is None


def test_a_failed_export_keeps_the_older_file(other, file):
    file.write_bytes(MAGIC + b"older")
    done = other.cachectl("export", file, "--job", "never ran")
    assert done.returncode == 4
    assert [path.read_bytes() for path in file.parent.iterdir()] == [MAGIC + b"older"]


def test_a_pipe_joins_two_servers_with_progress_on_a_terminal(archive, source, other):
    environment = clean_environment(COMPILE_CACHE_URL=other.url, TERM="xterm")
    command = [*CACHECTL, "export", "-", "--namespace", "sample"]
    data = subprocess.check_output(command, env=environment)
    assert manifests(data) == manifests(archive)
    screen, terminal = pty.openpty()
    command = [*CACHECTL, "import", "-", "--namespace", source.namespace]
    subprocess.run(command, input=data, stderr=terminal, env=environment, check=True, timeout=120)
    assert b"Checking" in os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert source.stats()["variants"] == 2


def test_a_fresh_machine_on_the_importing_server_compiles_nothing(machine, shared_server, file):
    program = """
        x = torch.arange(8.0)
        report(torch.equal(torch.compile(lambda x: x * 3 + 1)(x), x * 3 + 1))
    """

    def run_job(**variables):
        return machine().run(program, **variables)

    assert run_job().correct
    # This job writes nothing, so its export rests on its events.
    reader = run_job(COMPILE_CACHE_JOB=f"reader-{machine.job}")
    run(shared_server, "export", file, "--job", f"reader-{machine.job}")
    with Server(file.parent / "air-gapped") as importing:
        run(importing, "import", file, "--namespace", "elsewhere")
        fresh = run_job(COMPILE_CACHE_URL=importing.url, COMPILE_CACHE_NAMESPACE="elsewhere")
    assert fresh.correct
    assert fresh.outcomes() == reader.outcomes()
    assert fresh.outcomes("frame", "cpp") == {"frame hit": 1, "cpp hit": 1}
    assert {each["outcome"] for each in fresh.events()} == {"hit"}


def test_an_export_replaces_only_an_archive_or_an_empty_file(source, file):
    source.store("a")
    file.write_text("my notes")
    done = cachectl("export", file, "--url", source.url)
    assert (done.returncode, file.read_text()) == (2, "my notes")
    assert "is not an archive" in done.stderr
    file.write_text("")
    export(source, file)
    source.store("b")
    export(source, file)
    assert len(manifests(file.read_bytes())) == 2
