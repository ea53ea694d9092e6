"""Has the release write the files in `recorded/`: `python -m tests.compatibility.record`.

It needs the release's commit, and `redis-server` and `weed` on PATH. Run it again only after a
change to `sample_cache.py` or `surface.py`, and never to make a failing test pass.
"""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.compatibility import sample_cache
from tests.compatibility.release import COMMIT, RECORDED, SURFACE_SCRIPT, Release
from tests.service.protocol_client import ADMIN_TOKEN
from tests.support.servers import redis_server, seaweedfs, use_test_credentials


def record(release, scratch):
    with release.server(scratch / "embedded", **sample_cache.WITH_TOKENS) as server:
        _fill(server, "data-folder")
        access = {"COMPILE_CACHE_URL": server.url, "COMPILE_CACHE_TOKEN": ADMIN_TOKEN}
        exported = release.cachectl("export", scratch / "export", **access)
        assert exported.returncode == 0, exported.stderr
    shutil.make_archive(RECORDED / "data-folder", "zip", server.data_dir)
    shutil.make_archive(RECORDED / "export", "zip", scratch, "export")

    with redis_server(scratch / "redis") as redis_url, seaweedfs(scratch / "s3") as s3:
        storage = s3.serve_args(redis_url, "cache")
        with release.server(scratch / "fleet", *storage, **sample_cache.WITH_TOKENS) as server:
            _fill(server, "bucket")
        _download(s3, "cache/", RECORDED / "bucket.zip")

    (RECORDED / "surface.txt").write_text(release.python(SURFACE_SCRIPT, "--record"))


def _fill(server, name):
    secrets = sample_cache.fill(server.url)
    answers = sample_cache.durable_answers(server.url, secrets)
    columns = sample_cache.recent_answers(server.url)["CSV columns"]
    written = {"secrets": secrets, "answers": answers, "CSV columns": columns}
    (RECORDED / f"{name}.json").write_text(json.dumps(written) + "\n")


def _download(s3, prefix, target):
    client = s3.client()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for item in client.list_objects_v2(Bucket=s3.bucket, Prefix=prefix)["Contents"]:
            content = client.get_object(Bucket=s3.bucket, Key=item["Key"])["Body"].read()
            archive.writestr(item["Key"].removeprefix(prefix), content)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        use_test_credentials(patch)
        if (found := Release.from_git(Path(folder, "release"))) is None:
            raise SystemExit(f"This checkout lacks the commit {COMMIT}.")
        RECORDED.mkdir(exist_ok=True)
        record(found, Path(folder))
