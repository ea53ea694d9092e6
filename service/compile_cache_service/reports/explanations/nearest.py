"""Finds the stored entry that a missed key most resembles."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import zstandard

from compile_cache.protocol.parts import Parts, differing
from compile_cache.store_format.layout import manifest_name
from compile_cache.store_format.records import EntryId, Variant, fold_label
from compile_cache_service.reports.runs import Run
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import LoggedEvent, Record

# A miss is compared with at most this many of its function's latest entries.
MAX_CANDIDATES = 256

# The parts that say what a function computes, and those that say on what.
_PROGRAM = ("the graph", "the function's code")
_INPUT_COUNT = "the number of inputs"
_SHAPE = "the shape of "
_GRAD_MODE = re.compile(r"(?i)grad[_ ](mode|enabled)")
_INPUT = re.compile(r"\binputs?\b")


class Neighbour(NamedTuple):
    """A stored entry of the same function, with which a missed key can be compared."""

    key: str
    parts: Parts
    job: str


def nearest(
    parts: Parts,
    function: str,
    job: str,
    stored: list[Neighbour],
    in_this_run: Collection[str] = (),
    in_last_run: Collection[str] = (),
) -> Neighbour | None:
    """Returns the entry that differs least, preferring the same program and what the job used."""
    # A run that both trains and evaluates has two programs, and neither is a change of the other.
    modes = [subject for subject in parts if _GRAD_MODE.search(subject)]
    stored = [
        each
        for each in stored
        if each.key not in in_this_run or all(parts[s] == each.parts.get(s) for s in modes)
    ]
    same = [each for each in stored if all(parts.get(s) == each.parts.get(s) for s in _PROGRAM)]
    related = same or [each for each in stored if _may_be_edited(parts, function, job, each)]

    def distance(other: Neighbour) -> tuple[int, int, bool, bool]:
        subjects = differing(parts, other.parts)
        words = sum(len(_words(parts.get(s)) ^ _words(other.parts.get(s))) for s in subjects)
        is_strange = fold_label(job) != fold_label(other.job)
        return len(subjects), words, other.key not in in_last_run, is_strange

    return min(related, key=distance, default=None)


def _words(value: str | None) -> set[str]:
    return set(re.findall(r"\[[^]]*\]|[^\s,()]+", value or ""))


def _may_be_edited(parts: Parts, function: str, job: str, other: Neighbour) -> bool:
    """Says whether another program of the same name is likely an earlier form of this one."""
    changed = [subject for subject in differing(parts, other.parts) if _INPUT.search(subject)]
    same_shapes = not any(each == _INPUT_COUNT or each.startswith(_SHAPE) for each in changed)
    if function.removesuffix(" (backward)").endswith(">"):  # <lambda>, <module>, <graph>
        # Another dtype or device alters a graph too.
        return same_shapes and bool(changed)
    if same_shapes or fold_label(job) == fold_label(other.job):
        return True
    # A method of the same class is likely the same code, and a new batch size can alter a graph.
    return "." in function and _INPUT_COUNT not in changed


class NeighbourFinder:
    """Finds and remembers stored entries while one request compares many misses with them."""

    def __init__(self, backend: Backend, chain: Callable[[str], Sequence[str]]) -> None:
        """`chain` gives a namespace followed by those that it reads through to."""
        self._backend = backend
        self._chain = chain
        self._known: dict[EntryId, Neighbour | None] = {}
        self.record = lru_cache(4 * MAX_CANDIDATES)(self._record)
        self._keys_of = lru_cache(16)(self._read_keys)

    def used_by(self, logged: LoggedEvent) -> list[set[str]]:
        """Returns the keys of graphs that the event's run looked up, and the run before it."""
        job = fold_label(logged.source.job)
        return [self._keys_of(Run(logged.namespace, job, logged.run - back)) for back in (0, 1)]

    def _read_keys(self, run: Run) -> set[str]:
        [rows] = self._backend.events.tables.read([run.table("graphs").name])
        return {field[2] for field, _ in rows}

    def parts_of(self, entry: EntryId) -> Parts | None:
        """Returns a key's parts as reported with a miss, or else as they were published."""
        if packed := self._backend.events.parts(entry):
            return msgspec.msgpack.decode(zstandard.decompress(packed), type=Parts)
        return next((each.parts for each in self.stored([entry])), None)

    def candidates(self, entry: EntryId, function: str, before: float) -> list[EntryId]:
        found = [
            other
            for like in self._along_chain(entry)
            for other in self._backend.index.of_function(like, function, before, MAX_CANDIDATES + 1)
        ]
        return [other for other in found if other.key != entry.key][:MAX_CANDIDATES]

    def stored(self, entries: list[EntryId]) -> list[Neighbour]:
        if len(self._known) > 8 * MAX_CANDIDATES:
            self._known.clear()
        if unknown := [entry for entry in entries if entry not in self._known]:
            records = [record for record in self._backend.index.get(unknown) if record.variants]
            names = [manifest_name(record.variants[0]) for record in records]
            contents = self._backend.store.read_many(names)
            self._known.update(dict.fromkeys(unknown))
            for record, content in zip(records, contents, strict=True):
                self._known[record.id] = _neighbour_in(content)
        return [found for entry in entries if (found := self._known[entry])]

    def _record(self, entry: EntryId) -> Record:
        """Returns the first record along the chain that has a removal, or else the nearest."""
        records = self._backend.index.get(self._along_chain(entry))
        return next((record for record in records if record.removals), records[0])

    def _along_chain(self, entry: EntryId) -> list[EntryId]:
        return [entry._replace(namespace=namespace) for namespace in self._chain(entry.namespace)]


def _neighbour_in(stored_variant: bytes | None) -> Neighbour | None:
    try:
        manifest = msgspec.msgpack.decode(stored_variant or b"", type=Variant).manifest
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None  # Purged a moment ago, or damaged: the other candidates will do.
    return Neighbour(manifest.key, manifest.parts, manifest.writer.job)
