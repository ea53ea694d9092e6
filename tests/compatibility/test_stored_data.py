"""The release's data folder, bucket and export archive open whole in today's code."""

import json
import shutil
import uuid
import zipfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from tests.compatibility import sample_cache
from tests.compatibility.release import RECORDED
from tests.compatibility.sample_cache import (
    KINDS,
    LARGE_BLOB,
    PULL_REQUEST,
    TEAM,
    WITH_TOKENS,
    known_fields,
)
from tests.service.protocol_client import ADMIN_TOKEN, Client, event, key, manifest, ref
from tests.service.reporting import report, sheet
from tests.support.servers import Server, cachectl, redis_server, use_test_credentials

pytestmark = pytest.mark.xdist_group("compatibility")


@dataclass
class Upgrade:
    """Today's server on the release's data, with what each of the two said of that data."""

    server: Server
    before: dict
    after: dict


def recording(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


@contextmanager
def from_recording(name, server):
    written = recording(name)
    with server:
        after = sample_cache.durable_answers(server.url, written["secrets"])
        yield Upgrade(server, written["answers"], after)


@contextmanager
def from_release(release, folder, *storage):
    """The index is kept, as it is in a real upgrade, so recent events are compared too."""

    def answers(url):
        return sample_cache.recent_answers(url) | sample_cache.durable_answers(url, secrets)

    with release.server(folder, *storage, **WITH_TOKENS) as old:
        secrets = sample_cache.fill(old.url)
        before = answers(old.url)
    with Server(folder, *storage, **WITH_TOKENS) as server:
        yield Upgrade(server, before, answers(server.url))


def upload_recorded_bucket(s3, prefix):
    client = s3.client()
    with zipfile.ZipFile(RECORDED / "bucket.zip") as objects:
        for name in objects.namelist():
            client.put_object(Bucket=s3.bucket, Key=f"{prefix}/{name}", Body=objects.read(name))


@pytest.fixture(
    scope="module",
    params=[
        "live folder",
        "live bucket and Redis",
        "recorded folder",
        "recorded folder without its index",
        "recorded bucket",
    ],
)
def upgrade(request, tmp_path_factory):
    folder, prefix, storage = tmp_path_factory.mktemp("upgrade"), uuid.uuid4().hex, []
    release = request.getfixturevalue("release") if "live" in request.param else None
    with ExitStack() as stack:
        if "bucket" in request.param:
            s3 = request.getfixturevalue("s3")
            storage = s3.serve_args(stack.enter_context(redis_server(folder / "redis")), prefix)
        server = Server(folder, *storage, **WITH_TOKENS)
        if release:
            opened = from_release(release, folder, *storage)
        elif storage:
            with pytest.MonkeyPatch.context() as patch:
                use_test_credentials(patch)
                upload_recorded_bucket(s3, prefix)
            opened = from_recording("bucket", server)
        else:
            shutil.unpack_archive(RECORDED / "data-folder.zip", server.data_dir)
            if "without its index" in request.param:
                (server.data_dir / "index-v1.sqlite").unlink()
            opened = from_recording("data-folder", server)
        yield stack.enter_context(opened)
    assert "Traceback" not in server.output()


def run(server, *args):
    done = cachectl(*args, "--json", COMPILE_CACHE_URL=server.url, COMPILE_CACHE_TOKEN=ADMIN_TOKEN)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_it_answers_as_the_release_did(upgrade):
    assert len(upgrade.before["entries"]["entries"]) == 4
    after = known_fields(upgrade.after, upgrade.before)
    for name, columns in upgrade.before.get("CSV columns", {}).items():
        del after["CSV columns"][name][len(columns) :]  # New columns come last.
    assert after == upgrade.before


def test_its_withdrawals_hold_and_its_entries_can_be_exported_and_purged(upgrade, tmp_path):
    admin = Client(upgrade.server.url, TEAM, ADMIN_TOKEN)
    admin.put_blob(b"old")
    # This key was never stored, so only the purge's own filter can refuse it.
    old_copy = manifest("never uploaded", b"old", job="abandoned")
    assert admin.offer(old_copy, age_seconds=1e10) == "purged"
    assert admin.offer(manifest("quarantined", b"old")) == "quarantined"

    collected = admin.admin("gc")
    assert (collected["recovered_manifests"], collected["deleted_manifests"]) == (0, 0)

    exported = run(upgrade.server, "export", tmp_path / "export")
    assert (exported["namespaces"][TEAM], exported["omitted"]) == (4, {})

    purged = admin.purge()
    assert (purged["variants"], purged["pinned"], purged["quarantines_lifted"]) == (4, 1, 1)
    assert admin.query("entries", namespace=TEAM)["entries"] == []
    assert admin.get_blob(LARGE_BLOB) is None


def test_the_export_archive_imports_whole(tmp_path):
    shutil.unpack_archive(RECORDED / "export.zip", tmp_path)
    released = recording("data-folder")["answers"]
    with Server(tmp_path / "server", **WITH_TOKENS) as server:
        imported = run(server, "import", tmp_path / "export")
        admin = Client(server.url, TEAM, ADMIN_TOKEN)
        admin.admin("read-through", namespace=PULL_REQUEST, trusted=TEAM)
        stored = [name for name in KINDS if name not in ("purged", "quarantined")]
        found = sample_cache.lookups(server.url, [ref(name, KINDS[name]) for name in stored])
        parts = admin.query(f"entries/{key('graph')}", namespace=TEAM)["parts"]

    assert (imported["imported"], imported["skipped"]) == (5, {})
    assert parts == sample_cache.PARTS
    # An archive holds entries, and not the records of what was withdrawn.
    for lookup in released["lookups"]:
        lookup["entries"] = [entry for entry in lookup["entries"] if entry["variants"]]
    assert known_fields(found, released["lookups"]) == released["lookups"]


def test_the_csv_columns_keep_their_places(shared_server):
    client = Client(shared_server.url, uuid.uuid4().hex)
    report(client, event("bypass", reason="it has a hook"))
    for name, columns in recording("data-folder")["CSV columns"].items():
        assert list(sheet(client, name, job="train")[0])[: len(columns)] == columns
