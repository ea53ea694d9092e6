"""Leases as files in a folder. They only save work: if they fail, two processes compile."""

import time

import msgspec

from compile_cache.protocol.leases import LEASE_SECONDS, Claim, Lease, Renewal, Ruling
from compile_cache.store_format.layout import LEASES
from compile_cache.stores.folder import Folder

# A lease that looks this old has lapsed, whatever the two hosts' clocks are off by.
_CLOCK_SLACK_SECONDS = 30.0


class _Held(msgspec.Struct):
    holder: str
    at: float
    state: str = "working"  # or another field of a Renewal
    proposal: bytes = b""


class FileLeases:
    def __init__(self, folder: Folder, namespace: str) -> None:
        self._folder, self._namespace = folder, namespace
        # This says when each lease was first seen with its present content.
        self._seen: dict[str, tuple[_Held, float]] = {}
        self._results_told: set[str] = set()

    def claim(self, claim: Claim) -> Ruling:
        name = self._name(claim.lease)
        if held := self._read(name):
            if held.state == "published" and held.holder not in self._results_told:
                self._results_told.add(held.holder)
                return Ruling("stored")
            if self._is_alive(name, held) and held.state != "published":
                return (
                    Ruling("open") if held.state == "abandoned" else Ruling("held", held.proposal)
                )
        if not claim.take:
            return Ruling("open")
        if held and self._read(name) == held:
            self._folder.delete(name)
        ours = _Held(claim.lease.holder, time.time(), proposal=claim.proposal)
        if self._folder.put_if_absent(name, msgspec.msgpack.encode(ours)):
            return Ruling("granted")
        return Ruling("held", other.proposal) if (other := self._read(name)) else Ruling("open")

    def renew(self, renewal: Renewal) -> None:
        for state in renewal.__struct_fields__:
            for lease in getattr(renewal, state):
                held = self._read(name := self._name(lease))
                if held and held.holder == lease.holder:
                    self._results_told.add(lease.holder)
                    news = _Held(lease.holder, time.time(), state)
                    self._folder.put(name, msgspec.msgpack.encode(news), is_durable=False)

    def _name(self, lease: Lease) -> str:
        ref = lease.ref
        return f"{LEASES}{self._namespace}.{ref.kind}.{ref.key}.{lease.variant or ''}"

    def _read(self, name: str) -> _Held | None:
        try:
            content = self._folder.get(name)
            return None if content is None else msgspec.msgpack.decode(content, type=_Held)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return _Held("", 0.0)

    def _is_alive(self, name: str, held: _Held) -> bool:
        before, since = self._seen.get(name, (None, 0.0))
        if before != held:
            self._seen[name] = held, (since := time.monotonic())
        is_recent = time.time() - held.at < LEASE_SECONDS + _CLOCK_SLACK_SECONDS
        return is_recent and time.monotonic() - since < LEASE_SECONDS
