"""Finds entries in a folder or a bucket, by listing their keys or from a job's snapshot."""

import time
from collections.abc import Callable, Iterable

import msgspec
from msgspec import structs

from compile_cache.errors import ServerDenial
from compile_cache.protocol.entries import Entry, Manifest, Ref
from compile_cache.protocol.usage import Remember, Usage
from compile_cache.store_format import layout, usage
from compile_cache.store_format.records import EntryId, Variant
from compile_cache.store_format.usage import Slot, Snapshot
from compile_cache.stores import Store, history
from compile_cache.stores.request_pool import RequestPool

_SNAPSHOT_BYTES = 4 << 20


class _Marker(msgspec.Struct):
    format: int


class Reader:
    def __init__(self, store: Store, namespace: str, pool: RequestPool) -> None:
        self.store, self._namespace, self._pool = store, namespace, pool
        self.history = history.History(store, pool)
        self.is_marked = self._check_format()
        # A snapshot answers for each of its keys once. It may lack a newer variant.
        self.foreseen: dict[Ref, Entry] = {}
        self.is_snapshot_outdated = False
        self._known: dict[Ref, Entry] = {}
        # The store had only these recent records when this process first looked.
        self._first_look: tuple[float, set[str]] | None = None

    def _check_format(self) -> bool:
        if (content := self.store.get(layout.FORMAT_MARKER)) is None:
            return False
        try:
            found = msgspec.json.decode(content, type=_Marker).format
        except msgspec.DecodeError:
            raise ServerDenial(f"its {layout.FORMAT_MARKER} cannot be read") from None
        if found != layout.FORMAT:
            raise ServerDenial(f"it has store format {found}; upgrade torch-compile-cache")
        return True

    def id_of(self, ref: Ref) -> EntryId:
        return EntryId(ref.key, self._namespace, ref.kind)

    def refresh_history(self) -> None:
        since = time.time() - history.MARGIN_SECONDS
        names = self.history.refresh()
        self._first_look = self._first_look or (since, names)

    def variants(self, ref: Ref) -> list[Variant]:
        """Lists what is stored and whole, newest first. The history must be fresh."""
        entry = self.id_of(ref)
        names = list(self.store.names(layout.manifest_prefix(entry)))
        found = filter(None, self._pool.map(self._variant_named, names))
        live = (it for it in found if not self.history.is_purged(entry, it.origin, it.stored_at))
        return sorted(live, key=lambda it: -it.stored_at)

    def _variant_named(self, name: str) -> Variant | None:
        try:
            variant = msgspec.msgpack.decode(self.store.get(name) or b"", type=Variant)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        return variant if layout.manifest_name(variant) == name else None

    def entries(self, refs: Iterable[Ref], on_round: Callable[[], None]) -> dict[Ref, Entry]:
        """Returns these entries and all that they need, with one round of requests a level."""
        found: dict[Ref, Entry] = {}
        level = list(refs)
        while level := [ref for ref in dict.fromkeys(level) if ref not in found]:
            if unforeseen := [ref for ref in level if ref not in self.foreseen]:
                self.refresh_history()
                on_round()
                found.update(zip(unforeseen, self._pool.map(self._listed, unforeseen), strict=True))
                on_round()
            found.update((ref, self.foreseen[ref]) for ref in level if ref not in found)
            level = [need for ref in level for it in found[ref].variants for need in it.needs]
        return found

    def _listed(self, ref: Ref) -> Entry:
        entry = self.id_of(ref)
        stored = [] if self.history.is_quarantined(entry) else self.variants(ref)
        self.note(ref, [variant.manifest for variant in stored])
        return structs.replace(self._known[ref], withdrawal=self.history.withdrawal(entry))

    def note(self, ref: Ref, manifests: list[Manifest]) -> None:
        entry = Entry(ref, [structs.replace(it, parts={}) for it in manifests])
        self.is_snapshot_outdated |= entry != self._known.get(ref, Entry(ref))
        self._known[ref] = entry

    def note_stored(self, manifest: Manifest) -> None:
        before = self._known.get(manifest.ref, Entry(manifest.ref)).variants
        self.note(
            manifest.ref, [manifest, *(it for it in before if it.variant != manifest.variant)]
        )
        self.foreseen.pop(manifest.ref, None)

    def recall(self, names: list[str]) -> list[Usage]:
        slots = self._pool.map(self._slot, names)
        if snapshot := next((slot.snapshot for slot in slots if slot.snapshot), None):
            since = time.time() - history.MARGIN_SECONDS
            records = history.recent_records(self.store, self._pool, min(since, snapshot.since))
            if records <= set(snapshot.records):
                self._first_look = self._first_look or (since, records)
                self.foreseen = {entry.ref: entry for entry in snapshot.entries}
                self._known = self.foreseen | self._known
        return list({it.id: it for slot in slots for it in slot.usages}.values())

    def remember(self, request: Remember) -> None:
        self.is_snapshot_outdated = False
        for name in request.names:
            before = self._slot(name)
            usages = usage.merged(before.usages, request.usage)
            slot = Slot(name, usages, self._snapshot(usages, before.snapshot))
            self.store.put(usage.slot_name(self._namespace, name), msgspec.msgpack.encode(slot))

    def _slot(self, name: str) -> Slot:
        return usage.decode(name, self.store.get(usage.slot_name(self._namespace, name)))

    def _snapshot(self, usages: list[Usage], other: Snapshot | None) -> Snapshot | None:
        if self._first_look is None:
            return None
        since, names = self._first_look
        records = [name for name in names if layout.time_of_record(name) >= since]
        known = self._known.copy()
        # Another rank's is kept if it had seen all the records that this process has.
        if (
            other
            and other.since > since - history.MARGIN_SECONDS
            and {*records} <= {*other.records}
        ):
            known = {entry.ref: entry for entry in other.entries} | known
            since = min(since, other.since)
        entries, room = [], _SNAPSHOT_BYTES
        waiting = [ref for each in usages for ref in each.refs]
        for ref in waiting:
            if (entry := known.pop(ref, None)) and entry.variants:
                if (room := room - len(msgspec.msgpack.encode(entry))) < 0:
                    break
                entries.append(entry)
                waiting.extend(need for it in entry.variants for need in it.needs)
        return Snapshot(entries, since, [it for it in names if layout.time_of_record(it) >= since])
