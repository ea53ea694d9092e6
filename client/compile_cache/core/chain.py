"""Joins the places that COMPILE_CACHE_URL names: lookups fall through, and one takes the writes."""

import functools
import importlib
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from compile_cache import locations
from compile_cache.backends.archive import ArchiveBackend
from compile_cache.backends.base import Backend, Count, KeyDescription, Progress
from compile_cache.backends.direct import DirectBackend
from compile_cache.backends.scratch import ScratchBackend
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import ServerDenial, ServerError
from compile_cache.log import warn_once
from compile_cache.protocol.entries import (
    Blob,
    Entry,
    Found,
    Lookup,
    Offer,
    Quarantine,
    Ref,
    Verdict,
)
from compile_cache.protocol.events import Report
from compile_cache.protocol.leases import Claim, Renewal, Ruling
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.protocol.usage import Recall, Remember, Usage
from compile_cache.settings import Settings

T = TypeVar("T")

# Among several, a silent place may use this share of the job's patience. The rest can then serve.
_SHARE_FOR_ONE = 0.7


class _Place:
    def __init__(
        self, location: str, open_it: Callable[[], Backend], timeout: float | None
    ) -> None:
        self.location = location
        self.opened: Backend | None = None
        self._open, self._lock = open_it, threading.Lock()
        probe = Lookup([])
        self._budget = timeout and WaitBudget(
            timeout * _SHARE_FOR_ONE, lambda: self.backend.lookup(probe, _ignore, _ignore, _ignore)
        )

    @property
    def backend(self) -> Backend:
        """Opens it at its first use, since even looking at a path may hang."""
        with self._lock:
            self.opened = self.opened or self._open()
            return self.opened

    def ask(self, request: Callable[[Backend, Progress], T], outer: Progress = lambda _: None) -> T:
        if not self._budget:
            return request(self.backend, outer)
        _import_for(self.location)

        def attempt(own: Progress) -> T:
            def both(size: int) -> None:
                own(size)
                outer(size)

            return request(self.backend, both)

        return self._budget.call(attempt)


def _ignore(*_: object) -> None:
    return None


def _import_for(location: str) -> None:
    """While the job imports torch this can take seconds, which must not count against the place."""
    if locations.is_server(location):
        importlib.import_module("compile_cache.backends.http")
    elif location.startswith("s3://"):
        importlib.import_module("compile_cache.stores.s3")


def _open(location: str, settings: Settings, count: Count) -> Backend:
    if locations.is_server(location):
        from compile_cache.backends.http import HttpBackend

        return HttpBackend(settings.at(location), count)
    with suppress(OSError):
        if locations.is_path(location) and Path(location).is_file():
            return ArchiveBackend(Path(location), settings.namespace, count)
    # A folder that was made in front of another place would take its writes.
    is_last = location == locations.split(settings.url)[-1]
    return DirectBackend(location, settings, count, may_create=is_last)


class Chain(Backend):
    """Serves all URLs but that of a single server."""

    def __init__(self, settings: Settings, count: Count) -> None:
        super().__init__()
        names = locations.split(settings.url)
        timeout = settings.timeout if names[1:] else None
        self._places = [
            _Place(name, functools.partial(_open, name, settings, count), timeout) for name in names
        ]
        self._scratch = _Place("", functools.partial(ScratchBackend, settings, count), None)
        self._homes: dict[Blob, _Place] = {}
        self._denied: list[_Place] = []

    def _opened(self) -> list[Backend]:
        return [place.opened for place in self._places if place.opened]

    def has_news_of_usage(self) -> bool:
        return any(backend.has_news_of_usage() for backend in self._opened())

    def lookup(
        self,
        request: Lookup,
        progress: Progress,
        on_found: Callable[[Found], None],
        on_blob: Callable[[Blob, bytes], None],
    ) -> None:
        if len(self._places) == 1:
            only = self._places[0].backend
            only.incomplete = self.incomplete
            only.lookup(request, progress, on_found, on_blob)
            return
        # A key whose first answer did not fit is asked for everywhere.
        everywhere = self.incomplete.intersection(request.refs)
        entries = {ref: Entry(ref) for ref in request.refs}
        asked: dict[_Place, set[Ref]] = {place: set() for place in self._places}
        faults: dict[_Place, ServerError] = {}
        blobs: list[tuple[Blob, bytes]] = []

        def wanted(place: _Place) -> list[Ref]:
            lacking = (ref for ref, it in entries.items() if ref in everywhere or not it.variants)
            return [] if place in faults else [ref for ref in lacking if ref not in asked[place]]

        while place := next(filter(wanted, self._places), None):
            try:
                found = self._ask(place, Lookup(wanted(place), request.have), progress, blobs)
            except ServerError as fault:
                self._warn(place, faults.setdefault(place, fault))
                continue
            for entry in found:
                asked[place].add(entry.ref)
                self._merge(entries.setdefault(entry.ref, Entry(entry.ref)), entry, place)
        for ref, entry in entries.items():
            answered = [place.backend for place in self._places if ref in asked[place]]
            is_whole = len(answered) == len(asked) and all(
                ref not in it.incomplete for it in answered
            )
            (self.incomplete.discard if is_whole else self.incomplete.add)(ref)
            if faults and not entry.variants:
                self.unanswered[ref] = next(iter(faults.values()))
        self.refuses_token = any(backend.refuses_token for backend in self._opened())
        on_found(Found(list(entries.values())))
        for blob, data in blobs:
            on_blob(blob, data)

    @staticmethod
    def _ask(
        place: _Place, request: Lookup, progress: Progress, blobs: list[tuple[Blob, bytes]]
    ) -> list[Entry]:
        found: list[Found] = []

        def keep(blob: Blob, data: bytes) -> None:
            blobs.append((blob, data))

        place.ask(lambda it, told: it.lookup(request, told, found.append, keep), progress)
        return found[0].entries

    def _merge(self, ours: Entry, theirs: Entry, place: _Place) -> None:
        ours.variants += [it for it in theirs.variants if it not in ours.variants]
        ours.withdrawal = ours.withdrawal or theirs.withdrawal
        for manifest in theirs.variants:
            self._homes[manifest.blob] = place

    def _warn(self, place: _Place, fault: ServerError) -> None:
        warn_once("server", f"the cache at {place.location} failed: {fault}. The job goes on.")

    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        place = self._homes.get(blob, self._places[0])
        return place.ask(lambda backend, told: backend.download(blob, told), progress)

    def describe_key(self, ref: Ref) -> KeyDescription | None:
        for place in self._places:
            with suppress(ServerError):  # a later place may know the key too
                if found := place.ask(lambda backend, _: backend.describe_key(ref)):
                    return found
        return None

    def recall(self, request: Recall) -> list[Usage]:
        usages = []
        for place in self._places:
            with suppress(ServerError):  # a lookup will meet the fault, and report it
                usages += place.ask(lambda backend, _: backend.recall(request))
        return usages

    def _writer(self) -> _Place:
        takers = (it for it in self._places if not it.backend.refuses_writes)
        place = next((it for it in takers if it not in self._denied), self._scratch)
        self.report_seconds = place.backend.report_seconds
        self.remedy_for_denial = place.backend.remedy_for_denial
        return place

    def _write(self, request: Callable[[Backend], T]) -> T:
        while True:
            try:
                return request((place := self._writer()).backend)
            except ServerDenial:
                later = self._places[self._places.index(place) + 1 :] if place.location else []
                if all(it.backend.refuses_writes for it in later):
                    raise
                self._denied.append(place)

    def upload(self, blob: Blob, data: bytes) -> None:
        self._write(lambda backend: backend.upload(blob, data))

    def publish(self, offers: list[Offer]) -> list[Verdict]:
        return self._write(lambda backend: backend.publish(offers))

    def quarantine(self, request: Quarantine) -> None:
        self._write(lambda backend: backend.quarantine(request))

    def remember(self, request: Remember) -> None:
        self._write(lambda backend: backend.remember(request))

    def report(self, report: Report) -> None:
        self._writer().backend.report(report)

    def claim(self, claim: Claim) -> Ruling:
        with suppress(ServerError):  # else its failure would keep the job from the other places
            return self._writer().ask(lambda backend, _: backend.claim(claim))
        return Ruling("open")

    def renew(self, renewal: Renewal) -> None:
        self._writer().backend.renew(renewal)

    def revocations(self, holdings: Holdings) -> Revocations:
        return self._writer().ask(lambda backend, _: backend.revocations(holdings))
