"""A server that is killed, and one whose disk is full."""

import resource
import socket
from contextlib import contextmanager

import pytest

from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of
from tests.faults.traffic import Traffic
from tests.service.protocol_client import Client, manifest, problem
from tests.service.stores import empty_hot_tier, open_store, stored_names

LARGE = bytes(range(256)) * (8 * MIB // 256)


def test_a_server_killed_in_an_upload_keeps_none_of_it_and_all_else(start, new_storage_args):
    server = start(*new_storage_args())
    client = Client(server.url, "large")
    head = f"PUT {client.prefix}/blobs/{digest_of(LARGE)} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    with Traffic(server) as traffic, socket.create_connection(("127.0.0.1", server.port)) as upload:
        upload.sendall(f"{head}Content-Length: {len(LARGE)}\r\n\r\n".encode() + LARGE[:-1])
        traffic.flows()
        server.process.kill()
        server.process.wait()
        traffic.is_refused()
        server.start()
        traffic.flows()
    traffic.assert_nothing_lost()
    with open_store(server) as store:
        assert stored_names(store, client) == []
    assert list(server.data_dir.glob("partial-uploads/*")) == []
    assert client.offer(manifest("a", LARGE)) == "needs_blob"
    client.store("a", LARGE)
    assert client.get_blob(LARGE) == LARGE


@contextmanager
def files_limited_to(size, server):
    """A write past this size then fails as it does on a full disk, which takes root to make."""
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process's files")
def test_a_full_disk_refuses_what_needs_room_and_serves_the_rest(start, new_storage_args):
    server = start(*new_storage_args())
    client = Client(server.url, "large")
    client.store("a", LARGE)
    with Traffic(server) as traffic:
        traffic.flows()
        with files_limited_to(2 * MIB, server):
            other = LARGE[1:]
            status, message = problem(
                client.request("PUT", f"{client.prefix}/blobs/{digest_of(other)}", other)
            )
            assert (status, "File too large" in message) == (507, True)
            # The disk tier gives up part of the way through, and the rest comes from S3.
            assert client.get_blob(LARGE) == LARGE
        # Less than SQLite has written already, and more than the log will reach.
        with files_limited_to(64 << 10, server):
            empty_hot_tier(server)
            traffic.sees(lambda: traffic.reads)
            # With Redis and S3, a small entry needs no disk.
            traffic.flows() if server.extra_args else traffic.is_refused()
        traffic.flows()
    traffic.assert_nothing_lost()
    client.store("b", other)
    assert (client.get_blob(other), client.stats()["entries"]) == (other, 2)
