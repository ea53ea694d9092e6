import io
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import redis

from compile_cache.protocol.entries import Offer, Publish
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of
from compile_cache.store_format import layout
from tests.service.protocol_client import Client, event, key, manifest, problem, ref
from tests.service.stores import lose_index, open_store
from tests.support.servers import Server, redis_server


def wait_until_ready(client):
    deadline = time.monotonic() + 60
    while client.request("GET", "/readyz").status != 200:
        assert time.monotonic() < deadline


def test_a_restart_keeps_entries_and_statistics(own_server):
    client = Client(own_server.url)
    client.store("a")
    client.report(event("miss", "a"))
    before, process = own_server.stats(), own_server.process
    own_server.stop()
    own_server.start()
    assert (process.returncode, own_server.stats()) == (0, before)
    assert client.lookup(ref("a"))[1] == [b"a"]


def test_a_lost_index_comes_back_from_the_store(own_server, credentials):
    client = Client(own_server.url)
    client.store("purged")
    client.store("quarantined")
    client.purge(key=key("purged"))
    client.purge(job="bad")
    client.quarantine("quarantined", "the code differs")
    variants = [client.store("kept", b"%d" % number, variant=number) for number in (2, 0, 1)]
    with open_store(own_server) as store:
        store.put(f"{layout.MANIFESTS}default/fx/00/damaged", io.BytesIO(b"\xc1"))
    before = own_server.stats()

    lose_index(own_server)
    wait_until_ready(client)

    assert own_server.stats() == before
    entries, blobs = client.lookup(ref("kept"))
    assert (entries[ref("kept")].variants, blobs) == (variants[::-1], [b"1", b"0", b"2"])
    assert client.entry("purged").withdrawal.cause == "purged"
    assert client.offer(manifest("quarantined", b"0")) == "quarantined"
    assert client.offer(manifest("never stored", b"0", job="bad"), age_seconds=600) == "purged"
    assert (client.purge()["variants"], client.get_blob(b"0")) == (3, None)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory use from /proc")
def test_a_large_blob_is_never_held_whole(own_server):
    def peak_bytes():
        status = Path(f"/proc/{own_server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    client, content = Client(own_server.url), bytes(60 * MIB)
    client.store("small")
    before = peak_bytes()
    client.store("large", content)
    assert len(client.get_blob(content)) == len(client.lookup(ref("large"))[1][0]) == len(content)
    assert peak_bytes() - before < len(content) / 2


def test_replicas_share_one_cache(tmp_path, s3, redis_url):
    args = s3.serve_args(redis_url)
    with Server(tmp_path / "1", *args) as first, Server(tmp_path / "2", *args) as second:
        writer, reader = Client(first.url), Client(second.url)
        writer.store("a")
        assert reader.lookup(ref("a"))[1] == [b"a"]
        reader.purge()
        assert (writer.entry("a").variants, writer.get_blob(b"a")) == ([], None)


def test_a_full_or_dead_redis_still_serves(tmp_path, s3):
    server = None
    try:
        with redis_server(tmp_path / "redis") as url, redis.Redis.from_url(url) as db:
            server = Server(tmp_path, *s3.serve_args(url)).start()
            client = Client(server.url)
            client.store("a")
            db.config_set("maxmemory", 1)
            assert client.lookup(ref("a"))[1] == [b"a"]
            refused = client.post("publish", Publish([Offer(manifest("b", b"a"))]), 507)
            assert "maxmemory" in problem(refused)[1]
            db.config_set("maxmemory", 0)
            assert client.offer(manifest("b", b"a")) == "stored"
        assert client.lookup(ref("a"))[1] == [b"a"]
        assert problem(client.request("GET", "/v1/entries"))[0] == 503
        server.stop()
        server.start(is_ready=lambda answer: b"Redis failed" in answer.data)
        assert client.lookup(ref("b"))[1] == [b"a"]
    finally:
        if server:
            server.stop()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_redis_with_tls_and_a_password_and_an_encrypted_bucket(tmp_path, s3, credentials):
    certificate, secret = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", secret]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    options = ["--tls-cert-file", certificate, "--tls-key-file", secret, "--tls-auth-clients", "no"]
    with redis_server(tmp_path / "redis", *options, "--requirepass", "p@ss", tls=True) as url:
        trusting = f"{url}?ssl_ca_certs={certificate}"
        args = s3.serve_args(trusting.replace("://", "://:p%40ss@"), "/team//cache/")
        with Server(tmp_path, *args, "--s3-sse", "aes256") as server:
            client = Client(server.url)
            client.store("a")
            assert client.lookup(ref("a"))[1] == [b"a"]
        for bad_url, complaint in [
            (url.replace("://", "://:p%40ss@"), "certificate verify failed"),
            (trusting.replace("://", "://:s3cret@"), "invalid username-password"),
        ]:
            with pytest.raises(RuntimeError, match=complaint) as raised:
                Server(tmp_path, *s3.serve_args(bad_url)).start()
            assert "s3cret" not in str(raised.value)
    name = f"team/cache/v1/blobs/default/ca/{digest_of(b'a')}"
    assert s3.client().head_object(Bucket=s3.bucket, Key=name)["ServerSideEncryption"] == "AES256"
