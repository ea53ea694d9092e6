"""What was purged or quarantined stops being used by the machines that hold a copy."""

import pytest
from msgspec import structs

from compile_cache.protocol.entries import Blob
from compile_cache.protocol.names import digest_of
from tests.support.machines import NO_SERVER


@pytest.mark.parametrize("holder", ["compiled it", "downloaded it"])
@pytest.mark.parametrize("how", ["purged", "quarantined"])
def test_any_job_that_reaches_the_server_drops_the_copy_for_good(job, admin, how, holder):
    for machine in ("compiled it", "downloaded it"):
        earlier = job(machine)
        bad, _ = earlier.compile("bad"), earlier.compile("good")
        earlier.end()
    if how == "purged":
        admin.purge(key=bad.key)
    else:
        admin.quarantine(bad.key, "it was wrong")
    unrelated = job(holder)
    unrelated.get("something else")
    unrelated.end()
    offline = job(holder, URL=NO_SERVER)
    assert [offline.get("bad"), offline.get("good")] == [None, "good"]


def test_what_was_compiled_after_a_purge_is_kept(job, admin):
    first = job("host")
    first.compile("graph")
    first.end()
    admin.purge(kind="fx")
    for _ in range(2):
        reader = job("host", MODE="read-only")
        reader.compile("graph", "compiled again")
        reader.end()
    assert job("host", URL=NO_SERVER).get("graph") == "compiled again"


def test_a_download_is_good_only_while_the_server_lists_it(job, admin):
    writer = job()
    entry = writer.compile("graph")
    writer.end()
    assert job("host").get("graph") == "graph"
    # A replaced variant leaves nothing behind that a purge by writer could find.
    stored = admin.entry(entry.key).variants[0]
    admin.put_blob(b"newer")
    newer = structs.replace(stored, blob=Blob(digest_of(b"newer"), 5))
    assert admin.offer(newer, replace=True) == "stored"
    assert job("host").lookup("graph").manifests() == [newer]


def test_news_of_a_purge_counts_though_the_answer_then_breaks(job, admin, proxy):
    earlier = job("host")
    bad = earlier.compile("bad")
    earlier.end()
    admin.purge(key=bad.key)

    def break_off(request):
        status, headers, body = request.forward()
        return status, headers, body + b"\0"

    proxy.rules |= {"lookup": break_off, "revocations": lambda _: (503, {}, b"")}
    assert job("host", URL=proxy.url).get("bad") is None
