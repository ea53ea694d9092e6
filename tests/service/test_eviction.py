"""Limits, pins and collection, on real storage in this process, with its clock moved by hand."""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from compile_cache.protocol.admin import Purge
from compile_cache.protocol.entries import Offer, Quarantine
from compile_cache.protocol.inventory import Collect, Collected, Pin
from compile_cache.protocol.names import digest_of
from compile_cache.store_format import layout
from compile_cache.store_format.records import BlobId, EntryId, Variant
from compile_cache_service.cache import blobs, catalog, search
from compile_cache_service.cache.admin import inventory, pins
from compile_cache_service.cache.admin import purge as purging
from compile_cache_service.cache.admin.purge import purge
from compile_cache_service.cache.maintenance import background, compaction, eviction
from compile_cache_service.cache.maintenance.eviction_order import Candidate, eviction_order
from compile_cache_service.cache.maintenance.gc import GarbageCollector
from compile_cache_service.cache.maintenance.rebuild import rebuild
from compile_cache_service.cache.publish import publish, quarantine
from compile_cache_service.cache.scope import Scope
from compile_cache_service.errors import Busy, Invalid, Unavailable
from compile_cache_service.reports.explanations.explain import explain_key
from compile_cache_service.reports.explanations.nearest import NeighbourFinder
from compile_cache_service.reports.rollups import count_evictions
from compile_cache_service.settings import Retention
from compile_cache_service.storage.factory import open_backend
from tests.service.protocol_client import key, manifest, ref
from tests.service.test_interleavings import before_next, fail, storage  # noqa: F401

DAY = 86400


def chain_of(namespace):
    return [namespace, "trusted"] if namespace == "ns" else [namespace]


def pin(backend, request):
    return pins.pin(backend, request, chain_of)


class Cache:
    """Every entry has a blob of its own, of 100 bytes unless told otherwise."""

    def __init__(self, backend, monkeypatch):
        self.backend = backend
        self._names = {}
        self._ahead = 0.0
        # The service's clock alone: S3 refuses a request that was signed at another time.
        self.clock = SimpleNamespace(**{**vars(time), "time": lambda: time.time() + self._ahead})
        for name, module in list(sys.modules.items()):
            if name.startswith("compile_cache_service.") and getattr(module, "time", None) is time:
                monkeypatch.setattr(module, "time", self.clock)

    def wait(self, seconds):
        self.backend.recency.flush()
        self._ahead += seconds

    def offer(self, name, size=100, namespace="ns", writer="", age=0, needs="", **fields):
        content = name.encode().ljust(size)
        with closing(blobs.Upload(self.backend, BlobId(namespace, digest_of(content)))) as upload:
            upload.write(content)
            upload.commit()
        self._names[key(name)] = name
        offered = manifest(name, content, needs=list(map(ref, needs)), **fields)
        with ThreadPoolExecutor(1) as pool:
            return publish(self.backend, pool, [namespace], [Offer(offered, age)], writer)[0]

    def store(self, names, **options):
        """Ten seconds apart."""
        for name in names:
            assert self.offer(name, **{"compile_seconds": 1.0, **options}) == "stored"
            self.wait(10)

    def use(self, name):
        self.backend.recency.touch([entry(name)])
        self.wait(10)

    def records(self):
        return [record for records in catalog.scan(self.backend) for record in records]

    def stored(self):
        return "".join(sorted(self._names[r.id.key] for r in self.records() if r.variants))

    def count(self, folder):
        return len(list(self.backend.store.names(folder)))

    def gc(self, *chores, namespace=None, dry_run=False, **limits):
        request = Collect(chores=chores or ("evict",), namespace=namespace, dry_run=dry_run)
        return self.collector(**limits).run(request, wait_seconds=0)

    def collector(self, **limits):
        on_evicted = partial(count_evictions, self.backend)
        return GarbageCollector(self.backend, Retention(**limits), chain_of, on_evicted)

    def rebuild(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.backend.index, "is_complete", lambda: False)
            rebuild(self.backend, lambda: False)


def entry(name, namespace="ns"):
    return EntryId(key(name), namespace, "fx")


@pytest.fixture
def cache(storage, monkeypatch):  # noqa: F811
    with open_backend(storage, 100) as backend:
        rebuild(backend, lambda: False)
        yield Cache(backend, monkeypatch)


def test_of_equal_entries_the_one_used_longest_ago_goes(cache):
    cache.store("abcd")
    cache.use("a")
    assert cache.gc(max_bytes=400) == Collected()
    preview = cache.gc(max_bytes=250, dry_run=True)
    assert (preview.evicted_entries, preview.evicted_bytes, cache.stored()) == (2, 200, "abcd")
    assert cache.gc(max_bytes=250) == Collected(
        evicted_entries=2, evicted_bytes=200, deleted_blobs=2
    )
    assert (cache.stored(), cache.count(layout.BLOBS), cache.count(layout.MANIFESTS)) == (
        "ad",
        2,
        2,
    )
    assert cache.offer("b", age=DAY) == "stored"


def test_what_saves_more_time_for_its_bytes_outlasts_what_is_newer(cache):
    cache.store("a", compile_seconds=100)
    cache.store("b")
    cache.store("c", size=5000)
    cache.gc(max_bytes=5100)
    assert cache.stored() == "ab"
    cache.gc(max_bytes=150)
    assert cache.stored() == "a"


def test_a_kernel_goes_only_after_the_graphs_that_need_it(cache):
    cache.store("kl", compile_seconds=0)
    cache.store("g", needs="kl")
    cache.store("h", needs="k", compile_seconds=100)
    cache.gc(max_bytes=350)
    assert cache.stored() == "hkl"
    cache.gc(max_bytes=250)
    assert cache.stored() == "hk"


def test_an_entry_that_can_never_fit_takes_no_other_with_it(cache):
    cache.store("ab")
    cache.store("c", size=1000, compile_seconds=1e6)
    cache.gc(max_bytes=500)
    assert cache.stored() == "ab"


def test_eviction_goes_on_past_its_window(cache, monkeypatch):
    monkeypatch.setattr(eviction, "WINDOW", 2)
    cache.store("abcdef")
    assert cache.gc(max_bytes=250, dry_run=True).evicted_entries == 4
    cache.gc(max_bytes=250)
    assert cache.stored() == "ef"


def test_a_namespace_meets_its_own_limits_and_the_overall_ones(cache):
    cache.store("ab", namespace="long")
    cache.store("cd", namespace="small")
    cache.wait(DAY)
    cache.store("ef", namespace="small")
    cache.store("g")
    limits = {
        "ttl_seconds": DAY,
        "namespace_ttl_seconds": {"long": 7 * DAY},
        "namespace_max_bytes": {"small": 150},
        "max_bytes": 350,
    }
    assert cache.gc(namespace="long", **limits) == Collected()
    result = cache.gc(**limits)
    assert (result.expired_entries, result.evicted_entries, cache.stored()) == (2, 2, "bfg")


def test_a_time_to_live_counts_from_the_last_use_and_from_a_rebuild(cache):
    cache.store("abk")
    cache.wait(DAY - 100)
    cache.use("a")
    cache.store("g", needs="k")
    cache.wait(200)
    assert (cache.gc(ttl_seconds=DAY).expired_bytes, cache.stored()) == (100, "agk")
    cache.wait(DAY - 1000)
    cache.use("a")
    cache.wait(2000)
    cache.rebuild()
    assert cache.gc(ttl_seconds=DAY) == Collected()
    cache.wait(DAY + 1)
    assert (cache.gc(ttl_seconds=DAY).expired_entries, cache.stored()) == (3, "")


def test_a_pin_protects_all_that_its_entry_needs_and_outlives_the_index(cache):
    cache.store("k", namespace="trusted")
    cache.store("f", needs="k")
    cache.store("g", needs="f")
    cache.store("xy")
    cache.store("k", namespace="unrelated")
    pinned = pin(cache.backend, Pin(key=key("g")[:12]))
    assert (pinned.changed, pinned.needs_count, pinned.needs_bytes) == (1, 2, 200)
    for pinned in (True, False):
        pin(cache.backend, Pin(key=key("x"), pinned=pinned))
    cache.rebuild()
    cache.wait(2 * DAY)
    result = cache.gc(max_bytes=1, ttl_seconds=DAY)
    assert (cache.stored(), result.excess_bytes) == ("fgk", 299)
    pin(cache.backend, Pin(job=" TRAIN ", pinned=False))
    assert (cache.gc(max_bytes=1).excess_bytes, cache.stored()) == (0, "")


def test_a_purge_takes_a_pinned_entry_and_its_pin(cache):
    cache.store("a")
    pin(cache.backend, Pin(key=key("a")))
    assert purge(cache.backend, Purge(all=True)).pinned == 1
    cache.store("a")
    cache.rebuild()
    assert [record.pinned for record in cache.records()] == [False]


@pytest.mark.parametrize("rescue", ["use", "pin"])
def test_an_entry_wanted_just_before_its_eviction_stays(cache, monkeypatch, rescue):
    cache.store("k")
    cache.store("g", needs="k")
    cache.wait(2 * DAY)

    def want():
        if rescue == "pin":
            pin(cache.backend, Pin(key=key("g")))
        else:
            cache.backend.recency.touch([entry("g"), entry("k")])

    before_next(monkeypatch, eviction._EvictionPass, "_withdraw", want)
    assert (cache.gc(ttl_seconds=DAY), cache.stored()) == (Collected(), "gk")


def test_one_replica_evicts_at_a_time(cache, monkeypatch):
    def another():
        with pytest.raises(Busy):
            cache.gc(max_bytes=150)

    cache.store("ab")
    before_next(monkeypatch, eviction._EvictionPass, "_withdraw", another)
    assert (cache.gc(max_bytes=150).evicted_entries, cache.stored()) == (1, "b")


def test_a_purge_by_writer_undoes_all_that_the_token_did(cache):
    cache.store("e", writer="Leaked")
    cache.store("f", writer="ci")
    cache.gc(max_bytes=1)
    cache.store("ab", writer="ci")
    cache.store("b", writer="Leaked", variant=1)
    cache.store("c", writer="Leaked")
    for name, writer in [("q", "Leaked"), ("r", "ci")]:
        quarantine(cache.backend, "ns", Quarantine(ref(name), "differs"), writer)
    cache.wait(10)
    result = purge(cache.backend, Purge(writer="leaked"))
    assert (result.entries, result.variants, result.quarantines_lifted) == (2, 2, 1)
    cache.rebuild()
    revoked = {r.id: r.revocation.cause for r in cache.records() if r.revocation}
    assert revoked == {**dict.fromkeys(map(entry, "bceq"), "purged"), entry("r"): "quarantined"}
    assert {v.writer for record in cache.records() for v in record.variants} == {"ci"}
    assert [cache.offer("n", writer=name, age=60) for name in ("Leaked", "ci")] == [
        "purged",
        "stored",
    ]


def test_a_stepwise_purge_adds_up_to_a_whole_one(cache, monkeypatch):
    monkeypatch.setattr(catalog, "BATCH", 2)
    monkeypatch.setattr(purging, "STEP_SECONDS", -1)
    cache.store("abcde")
    steps = [purge(cache.backend, Purge(job="train", stepwise=True))]
    while steps[-1].next:
        steps.append(purge(cache.backend, Purge(job="train", stepwise=True, after=steps[-1].next)))
    assert [step.entries for step in steps] == [2, 2, 1, 0]
    assert [step.progress for step in steps] == sorted({step.progress for step in steps})
    assert (cache.stored(), cache.count(layout.PURGES), steps[-1].progress) == ("", 1, 1)
    with pytest.raises(Invalid, match="'after'"):
        purge(cache.backend, Purge(all=True, after=steps[0].next))


def test_a_step_is_announced_if_it_removes_what_is_newer_than_its_purge(cache, monkeypatch):
    monkeypatch.setattr(catalog, "BATCH", 1)
    monkeypatch.setattr(purging, "STEP_SECONDS", -1)
    announced = []

    def step(after, stepwise=False):
        request = Purge(all=True, stepwise=stepwise, after=after)
        return purge(cache.backend, request, announce=announced.append)

    first, second, third = sorted("abc", key=key)
    cache.store(first + second)
    cursor = step(None, stepwise=True).next
    assert (step(cursor).entries, len(announced)) == (1, 1)
    cache.wait(10)
    cache.store(second + third)
    assert (step(cursor).entries, len(announced)) == (2, 2)
    quarantine(cache.backend, "ns", Quarantine(ref(third), "differs"))
    assert (step(cursor).quarantines_lifted, len(announced)) == (1, 3)


def test_a_purges_cursor_names_no_entry_of_another_namespace(cache, monkeypatch):
    monkeypatch.setattr(catalog, "BATCH", 2)
    monkeypatch.setattr(purging, "STEP_SECONDS", -1)
    cache.store("ab")
    cache.store("acdefg", namespace="other")
    for filters, count in [({}, 2), ({"key": key("a")}, 1)]:
        request = Purge(namespace="ns", dry_run=True, stepwise=True, **filters)
        steps = [purge(cache.backend, request)]
        while steps[-1].next:
            request.after = steps[-1].next
            steps.append(purge(cache.backend, request))
        assert sum(step.entries for step in steps) == count
        cursors = " ".join(step.next for step in steps[:-1])
        assert [text for text in ["other", *map(key, "cdefg")] if text[:8] in cursors] == []
    released = f"1.0/{entry(min('acdefg', key=key), 'other')}"
    assert purge(cache.backend, Purge(namespace="ns", dry_run=True, after=released)).entries == 2


def test_a_key_with_nothing_left_but_an_old_pin_is_explained(cache):
    cache.store("a")
    for pinned in (True, False):
        pin(cache.backend, Pin(key=key("a"), pinned=pinned))
    cache.gc(max_bytes=1)
    cache.wait(31 * DAY)
    cache.gc("compact")
    explained = explain_key(
        cache.backend, key("a"), Scope(), NeighbourFinder(cache.backend, chain_of)
    )
    assert [each.status for each in explained.entries] == ["absent"]


def test_a_failed_collection_is_tried_again_within_its_turn(cache, monkeypatch):
    rounds = []

    def run(collector, request, wait_seconds):
        rounds.append(request.chores)
        return fail() if len(rounds) == 1 else Collected()

    with closing(background.MaintenanceThreads(cache.collector())) as stopped:
        pass
    monkeypatch.setattr(GarbageCollector, "run", run)
    for _ in range(3):
        stopped._next_full_gc = 0.0
        with suppress(Unavailable):
            stopped._run_full_gc()
    assert rounds == [("reconcile", "sweep", "compact")] * 2


def test_a_hit_counts_for_the_entry_that_was_read_through_to(cache):
    cache.store("ab", namespace="trusted")
    cache.store("b")
    cache.backend.recency.count_hits(map(entry, "aabc"))
    cache.backend.recency.flush_hits(chain_of)
    ids = [entry("a", "trusted"), entry("b", "trusted"), entry("b"), entry("c")]
    assert [use.hits for use in cache.backend.index.uses(ids)] == [2, 0, 1, 0]


@pytest.mark.parametrize("merged_facets", [1, 1000])
def test_a_search_that_keeps_running_out_of_time_still_finds_all(cache, monkeypatch, merged_facets):
    monkeypatch.setattr(inventory, "SEARCH_SECONDS", -1)
    monkeypatch.setattr(search, "MAX_MERGED_FACETS", merged_facets)
    monkeypatch.setattr(search, "_POSITIONS_PER_ROUND", 1)
    for name, function in zip("abcdefgh", "x1 x2 x2 y y y x1 x1".split(), strict=True):
        cache.store(name, function=function)
    keys, after = [], ""
    while after is not None:
        found = inventory.page(cache.backend, search.Query(function="x"), after, 2)
        keys, after = keys + [row.key for row in found.entries], found.next
    assert keys == list(map(key, "hgcba"))


def test_a_rebuild_finishes_a_purge_that_was_cut_off(cache, monkeypatch):
    cache.store("a", job="bad")
    cache.store("b")
    before_next(monkeypatch, cache.backend.index, "add_purge", fail)
    with pytest.raises(Unavailable):
        purge(cache.backend, Purge(job="bad"))
    for _ in range(2):
        cache.rebuild()
        [record] = cache.backend.index.get([entry("a")])
        assert (cache.stored(), record.revocation.cause) == ("b", "purged")


def test_collection_settles_what_the_index_never_heard_of(cache):
    store = cache.backend.store

    def leave_behind(name, with_blob=True, **fields):
        variant = Variant("ns", manifest(name, name.encode(), **fields), cache.clock.time())
        store.put(layout.manifest_name(variant), io.BytesIO(msgpack.encode(variant)))
        if with_blob:
            store.put(layout.blob_name(variant.blob_id), io.BytesIO(name.encode()))

    cache.store("a")
    leave_behind("whole")
    leave_behind("without a blob", with_blob=False)
    leave_behind("purged", job="bad")
    purge(cache.backend, Purge(job="bad"))
    store.put(f"{layout.BLOBS}README", io.BytesIO(b"not ours"))
    with closing(blobs.Upload(cache.backend, BlobId("ns", digest_of(b"awaited")))) as upload:
        upload.write(b"awaited")
        upload.commit()

    assert cache.gc("reconcile", "sweep", namespace="other") == Collected()
    counts = {"recovered_manifests": 1, "deleted_manifests": 2}
    assert cache.gc("reconcile", dry_run=True) == Collected(dry_run=True, **counts)
    assert cache.gc("reconcile", "sweep") == Collected(deleted_blobs=1, **counts)
    assert (cache.count(layout.MANIFESTS), cache.count(layout.BLOBS)) == (2, 4)
    assert {r.id for r in cache.records() if r.variants} == {entry("a"), entry("whole")}
    assert cache.gc("reconcile", "sweep") == Collected()


def test_compaction_keeps_what_a_rebuild_needs_and_then_forgets_evictions(cache, monkeypatch):
    def counts():
        return [cache.count(each) for each in (layout.PURGES, layout.WITHDRAWALS, layout.PINS)]

    cache.store("e")
    cache.gc(max_bytes=1)
    cache.store("p")
    for pinned in (True, False, True):
        pin(cache.backend, Pin(key=key("p"), pinned=pinned))
    for _ in range(6):
        cache.store("a")
        purge(cache.backend, Purge(key=key("a")))
    quarantine(cache.backend, "ns", Quarantine(ref("q"), "differs"))
    before = cache.records(), cache.backend.index.purges()

    assert (cache.gc("compact", dry_run=True).compacted_records, counts()) == (17, [6, 8, 3])
    before_next(monkeypatch, cache.backend.store, "delete", fail)
    with pytest.raises(Unavailable):
        cache.gc("compact")
    assert (cache.gc("compact").compacted_records, counts()) == (18, [1, 1, 1])
    assert cache.gc("compact") == Collected()
    cache.rebuild()
    assert (cache.records(), cache.backend.index.purges()) == before

    cache.wait(compaction.RULES_KEPT_SECONDS + DAY)
    cache.gc("compact")
    kept = [record for record in before[0] if record.id != entry("e")]
    assert (cache.records(), cache.backend.index.purges(), counts()) == (kept, [], [0, 1, 1])
    cache.rebuild()
    assert cache.records() == kept


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.sets(st.integers(0, 12)))),
    st.booleans(),
)
def test_every_candidate_is_a_victim_once_and_after_those_that_need_it(rows, with_circles):
    ids = [entry(str(number)) for number in range(len(rows) + 13)]
    candidates = [
        Candidate(ids[n], at, size, 1.0, [ids[m] for m in needs if with_circles or m > n])
        for n, (at, size, needs) in enumerate(rows)
    ]
    order = [victim.id for victim in eviction_order(candidates, 9.0)]
    assert sorted(order) == sorted(candidate.id for candidate in candidates)
    if not with_circles:
        for candidate in candidates:
            assert not set(candidate.needs) & set(order[: order.index(candidate.id)])
