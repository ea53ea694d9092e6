"""Runs one lookup, from making its key to its outcome, and the store that may follow a miss.

A lookup's faults stop here: code below raises freely, inside `absorbing` or `storing`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from compile_cache.core import costs, faults, pace, savings
from compile_cache.core.bundle import Files, pack, unpack
from compile_cache.core.catalog import Variants
from compile_cache.core.costs import Cost
from compile_cache.core.lease_handle import LeaseHandle
from compile_cache.core.leases import LeaseOptions
from compile_cache.core.local import LocalCopy
from compile_cache.core.savings import StockSeconds
from compile_cache.core.session import Session, describe
from compile_cache.errors import Bypass, ServerTimeout, without_frames
from compile_cache.keys.key import SCHEME_PART, key_of, variant_of
from compile_cache.log import logger, warn_once
from compile_cache.protocol.entries import Blob, Manifest, Quarantine, Ref
from compile_cache.protocol.events import GRAPH_KINDS, Event
from compile_cache.protocol.leases import Proposal, edition_of
from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache.protocol.names import digest_of
from compile_cache.protocol.parts import Parts, describe_changes
from compile_cache.settings import as_label

T = TypeVar("T")
# A resolver returns the present value of a dependency that a manifest names.
Resolver = Callable[[str], Parts]

# Each listener gets every event, on the thread that made the lookup.
listeners: list[Callable[[Event], None]] = []

# One claim may only show that our answer was stale, and the next may then lead to a wait.
_MAX_CLAIMS = 3
_INSTANT_SECONDS = 0.1


@dataclass(frozen=True)
class Candidate:
    """Holds the files of a variant whose signature, digest and dependencies have been checked."""

    manifest: Manifest
    files: Files
    downloaded: bool


def _no_dependencies(name: str) -> Parts:
    raise LookupError(f"this client cannot check the dependency {name!r}")


class Lookup:
    """Finds one result, and counts exactly one outcome for it.

    Call `set_key` and then `load_or_build`. Where PyTorch does the building between two hooks, use
    its steps instead: `load`, `no_hit` and `store`.
    """

    def __init__(self, session: Session, kind: str, function: str, *, nested: bool = False) -> None:
        self.session = session
        self.kind = kind
        self.function = as_label(function)
        self.key: str | None = None
        self.parts: Parts = {}
        # This says why the variants that exist do not fit.
        self.miss_reason = ""
        self.finished = False
        self.is_held = False  # the cache holds this result, by a hit or a store
        self.stock_seconds = StockSeconds()  # of the entry that hit or was stored
        self.loading_seconds = 0.0  # the part of a hit in which PyTorch loaded graphs
        self.cost = Cost(session.record, session.compile_ended, within_graph=session.is_worker)
        self._nested = nested
        self._start = time.perf_counter()
        self._end: float | None = None
        self._built_before = costs.built_seconds()
        self._built_seconds: float | None = None
        # This is asked for the user's file and line, unless the lookup hits.
        self.where: Callable[[], str] = str
        self._failure: Exception | None = None
        self._answers: dict[str | None, Variants] = {}
        # `candidates` has considered the editions in `_seen`. Those in `_gone` have no blob.
        self._seen: set[str] = set()
        self._gone: set[str] = set()
        self._lease = LeaseHandle(session)
        self._latest_fault = faults.latest

    @property
    def ref(self) -> Ref:
        assert self.key is not None
        return Ref(self.kind, self.key)

    @property
    def _answer(self) -> Variants:
        return self._answers.get(self.key) or Variants([])

    @property
    def waited_seconds(self) -> float:
        """Returns the time spent waiting for another process to compile this key."""
        return self._lease.waited_seconds

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    @property
    def bypass(self) -> Bypass | None:
        return self._failure if isinstance(self._failure, Bypass) else None

    @property
    def failure_reason(self) -> str:
        return f"compile-cache: {self._failure}"

    def absorbing(self) -> AbstractContextManager[None]:
        """Stops any fault. Unless a hit follows, the fault becomes this lookup's outcome."""
        return self._stopping_faults(self.fail)

    def storing(self) -> AbstractContextManager[None]:
        """Stops any fault, and counts it as a failure to store."""
        return self._stopping_faults(self.store_failed)

    @contextmanager
    def _stopping_faults(self, on_fault: Callable[[Exception], None]) -> Iterator[None]:
        with self.session.recorder.timing("client_seconds"):
            try:
                yield
            except Exception as error:
                on_fault(error)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, Bypass):
            logger.debug("%s lookup failed", self.kind, exc_info=error)
            self.session.warn(error)
        without_frames(error)  # whoever raised it may keep it too
        self._failure = self._failure or error

    def check_unspoiled(self) -> None:
        """Raises Bypass if a hook failed during this lookup, which may have missed something."""
        faults.check_none_since(self._latest_fault)

    def set_key(self, make_parts: Callable[[], Parts]) -> bool:
        """Makes the key from its parts, or changes it. Returns False if that failed."""
        with self.absorbing(), self.session.recorder.timing("key_seconds"):
            self.parts = SCHEME_PART | make_parts()
            self.key = key_of(self.kind, self.parts)
        return self.key is not None

    def load_or_build(
        self,
        load: Callable[[Candidate], T | None],
        build: Callable[[], T],
        files_of: Callable[[T], Files | None],
        *,
        lease: LeaseOptions | None = None,
        condition: str | None = None,
        needs: Callable[[], Iterable[Ref]] = tuple,
        warm_seconds: Callable[[], float] = float,
    ) -> T:
        """Returns what `load` makes of a stored variant, or else what `build` makes.

        Only `build` can raise. Its result is stored, unless `files_of` returns None for it.
        """
        self._lease.options = lease
        try:
            if not self.has_failed and (loaded := self.load(load, condition=condition)) is not None:
                return loaded
            self.no_hit()
            start, worked = time.perf_counter(), pace.work_seconds()
            with costs.building():
                built = build()
            with self.storing():
                if self.key and (files := files_of(built)) is not None:
                    seconds = time.perf_counter() - start
                    self.cost.stored(seconds)  # this job has paid for any stall too
                    self.store(
                        files,
                        pace.without_stalls(seconds, pace.work_seconds() - worked),
                        condition=condition or "",
                        needs=needs(),
                        warm_seconds=warm_seconds(),
                    )
            return built
        finally:
            self.release()

    def load(self, use: Callable[[Candidate], T | None], **which: Any) -> T | None:
        """Counts a hit on the first of the `candidates` that `use` takes. Never raises."""
        for candidate in self.candidates(**which) if self.key else ():
            with self.absorbing():
                if (loaded := use(candidate)) is not None:
                    self.hit(candidate)
                    return loaded
        return None

    def compile_once(self, options: LeaseOptions) -> None:
        """Makes `candidates` wait for another's compile, or take the lease, when none fits.

        The caller must then compile at once, run no code of the user's, and `release` in the end.
        """
        self._lease.options = options

    def release(self) -> None:
        """Frees the processes that wait for this compile, unless its result is on its way."""
        self._lease.release()

    def candidates(
        self,
        resolve: Resolver = _no_dependencies,
        *,
        local_only: bool = False,
        condition: str | None = None,
    ) -> Iterator[Candidate]:
        """Yields the variants whose dependencies hold, checked by their digests. Never raises.

        A `condition` picks the one variant that is stored with it and with no dependencies.
        """
        variant = None if condition is None else variant_of(condition, {})

        def unseen() -> Iterator[Candidate]:
            for manifest in self.manifests(local_only=local_only):
                edition = edition_of(manifest)
                if variant in (None, manifest.variant) and edition not in self._seen:
                    self._seen.add(edition)
                    if candidate := self.open(manifest, resolve):
                        yield candidate

        yield from unseen()
        if local_only:
            return
        if not self._answer.is_recent:
            self.session.catalog.expire(self.ref)
            yield from unseen()
        for _ in range(_MAX_CLAIMS):
            if not self._await_news(variant):
                return
            self.session.catalog.forget(self.ref)
            self._seen -= self._gone
            yield from unseen()

    def _await_news(self, variant: str | None) -> bool:
        if self._lease.options and not self.has_failed:
            with self.absorbing():
                known = {edition_of(manifest) for manifest in self._answer.published} - self._gone
                return self._lease.await_news(self.ref, variant, known)
        return False

    def manifests(self, *, local_only: bool = False) -> list[Manifest]:
        """Returns the variants that this job may load."""
        with self.absorbing():
            if local_only:
                answer = self.session.catalog.find_locally(self.ref)
            else:
                answer = self._answers[self.key] = self.session.catalog.find(self.ref)
            if answer.fault:
                self.fail(answer.fault)
            self.miss_reason = self.miss_reason or answer.distrust
            return answer.manifests
        return []

    def open(self, manifest: Manifest, resolve: Resolver = _no_dependencies) -> Candidate | None:
        with self.absorbing():
            if self._dependencies_hold(manifest, resolve):
                self.check_unspoiled()
                if blob := self.session.catalog.read(manifest):
                    return Candidate(manifest, unpack(blob[0]), downloaded=blob[1])
                self._gone.add(edition_of(manifest))
                self.miss_reason = "the entry's blob is gone from the store"
        return None

    def _dependencies_hold(self, manifest: Manifest, resolve: Resolver) -> bool:
        with self.session.recorder.timing("key_seconds"):
            for name, recorded in manifest.dependencies.items():
                if changes := describe_changes(resolve(name), recorded):
                    self.miss_reason = self.miss_reason or "; ".join(changes)
                    return False
        return True

    def hit(self, candidate: Candidate, *, used: bool = True) -> None:
        """Counts a hit. `used` is False in verify mode, where a hit saves nothing."""
        manifest = candidate.manifest
        seconds = time.perf_counter() - self._start
        self.is_held = True
        avoided = 0.0
        with self.absorbing():
            # PyTorch alone would compile a result only once in a process.
            if (manifest.ref, manifest.variant) not in self.session.paid_for:
                self.session.paid_for.add((manifest.ref, manifest.variant))
                self.stock_seconds = savings.as_read(manifest)
            # It would have loaded its own copy here, and done only what that leaves.
            is_warm = self.session.catalog.had_before_launch(manifest)
            cold, warm = self.stock_seconds
            avoided = warm + self.loading_seconds if is_warm else cold
        saved = max(0.0, avoided - seconds) if used else 0.0
        with self.absorbing():
            self.session.catalog.remember(manifest)
        if candidate.downloaded:
            self.session.budget.refund(manifest.compile_seconds)
        self.session.leases.refund(min(self.waited_seconds, manifest.compile_seconds))
        self._finish(
            outcome="hit",
            local=not candidate.downloaded,
            bytes=manifest.blob.size,
            saved_seconds=saved,
        )

    def stop_clock(self) -> None:
        """Keeps the compile out of a lookup's time, where the outcome is known only after it."""
        self._end = time.perf_counter()
        self._built_seconds = costs.built_seconds() - self._built_before

    def no_hit(self) -> None:
        failure = self._failure
        if failure is None:
            self._finish(outcome="miss", reason=self.miss_reason, parts=self.parts)
        elif isinstance(failure, Bypass):
            self._finish(outcome="bypass", reason=failure.reason, remedy=failure.remedy)
        else:
            outcome = "timeout" if isinstance(failure, ServerTimeout) else "error"
            self._finish(outcome=outcome, reason=describe(failure))

    def store_failed(self, error: Exception) -> None:
        self.release()
        if isinstance(error, Bypass):
            if self.key:
                self.session.catalog.usage.cannot_store(self.ref)
            self._emit(outcome="store_failure", reason=error.reason, remedy=error.remedy)
        else:
            logger.debug("%s store failed", self.kind, exc_info=error)
            self.session.warn(error)
            self._emit(outcome="store_failure", reason=describe(error))
        without_frames(error)  # whoever raised it may keep it

    def store(self, files: Files, compile_seconds: float, **description: Any) -> LocalCopy:
        """Saves the result here and queues its upload. `description` is as for `_pack`."""
        return self._keep(*self._pack(files, compile_seconds, **description))

    def _pack(
        self,
        files: Files,
        compile_seconds: float,
        *,
        warm_seconds: float = 0.0,
        condition: str = "",
        dependencies: Mapping[str, Parts] = {},
        needs: Iterable[Ref] = (),
        details: Mapping[str, list[str]] = {},
    ) -> tuple[Manifest, bytes]:
        """Makes the manifest and blob. The `condition` and dependencies identify the variant."""
        self.check_unspoiled()
        self.cost.stored(compile_seconds)
        self.stock_seconds = StockSeconds(compile_seconds, min(compile_seconds, warm_seconds))
        timing: dict[str, list[str]] = {}
        if warm_seconds or time.perf_counter() - self._start > _INSTANT_SECONDS:
            compile_seconds, timing = savings.as_written(self.stock_seconds)
        data = pack(files)
        manifest = Manifest(
            kind=self.kind,
            key=self.ref.key,
            variant=variant_of(condition, dependencies),
            blob=Blob(digest_of(data), len(data)),
            needs=list(dict.fromkeys(needs)),
            parts=self.parts,
            dependencies=dict(dependencies),
            details={**details, **timing},
            function=self.function,
            compile_seconds=max(0.0, compile_seconds),
            writer=self.session.source,
        )
        return self.session.keyring.sign(manifest), data

    def _keep(self, manifest: Manifest, data: bytes) -> LocalCopy:
        replace = self._supersedes(manifest)
        copy = LocalCopy(manifest, time.time(), own=self.session.may_write, replace=replace)
        self.session.store(copy, data)
        self.session.paid_for.add((manifest.ref, manifest.variant))
        self.session.catalog.forget(self.ref)
        self.session.catalog.usage.holds(manifest)
        self._lease.stored(manifest)
        self.is_held = True
        self.cost.end_unless_nested()
        return copy

    def _supersedes(self, manifest: Manifest) -> bool:
        """Tells whether the result should replace a variant that the server offered in vain.

        An unsigned result is no better than one that was refused for its signature.
        """
        return any(
            other.variant == manifest.variant
            and (manifest.signature is not None or other in self._answer.manifests)
            for other in self._answer.published
        )

    def agree(self, files: Files, compile_seconds: float, *, needs: Iterable[Ref] = ()) -> Files:
        """Stores a choice that machines could make differently, unless another's came first.

        Returns the first choice, or `files` if the server cannot say.
        """
        with self.storing():
            manifest, data = self._pack(files, compile_seconds, needs=needs)
            if (first := self._earlier_choice(manifest, data)) is not None:
                return first
            self._keep(manifest, data)
        return files

    def _earlier_choice(self, ours: Manifest, data: bytes) -> Files | None:
        session = self.session
        ruling = session.leases.propose(
            Proposal(msgspec.structs.replace(ours, parts={}), data),
            known=list(map(edition_of, self._answer.published)),
            take=session.may_write and not session.backend.refuses_writes,
        )
        if ruling.state == "stored":
            session.catalog.forget(self.ref)
            for manifest in self.manifests():
                if manifest.variant == ours.variant and (first := self.open(manifest)):
                    session.catalog.remember(manifest)
                    return first.files
        elif ruling.proposal:
            theirs = msgspec.msgpack.decode(ruling.proposal, type=Proposal)
            manifest = theirs.manifest
            claimed = manifest.ref, manifest.variant, manifest.blob.digest
            is_genuine = claimed == (ours.ref, ours.variant, digest_of(theirs.blob))
            if is_genuine and not session.keyring.objection_to(manifest):
                session.local.store(LocalCopy(manifest, time.time()), theirs.blob)
                return unpack(theirs.blob)
        return None

    def mismatch(self, candidate: Candidate, reason: str) -> None:
        """Quarantines an entry that differs from what compiling it again gave."""
        warn_once(
            "mismatch",
            f"the {self.kind} entry {self.key} for {self.function}: {reason}. The job uses its "
            "own result, and has the entry quarantined. The exit line counts all mismatches.",
        )
        self._emit(outcome="mismatch", reason=reason)
        self.session.local.remove(candidate.manifest)
        self.session.catalog.forget(self.ref)
        self.session.uploader.quarantine(Quarantine(self.ref, reason, self.session.source))

    def _finish(self, **fields: Any) -> None:
        if not self.finished:
            self.finished = True
            seconds = (self._end or time.perf_counter()) - self._start
            built = self._built_seconds
            built = costs.built_seconds() - self._built_before if built is None else built
            fields |= {"seconds": seconds, "waited_seconds": self.waited_seconds}
            fields["built_seconds"] = min(seconds, max(0.0, built))
            is_outermost = self.kind in GRAPH_KINDS and not (self._nested or self.cost.within_graph)
            fields["outermost"] = is_outermost and not self.function.endswith(" (backward)")
            if fields["outcome"] != "hit":
                with suppress(Exception):
                    fields["where"] = as_label(self.where())
            self.cost.looked_up(self._emit(nested=self._nested, **fields))

    def _emit(self, reason: str = "", remedy: str = "", **fields: Any) -> Event:
        event = Event(
            kind=self.kind,
            # A frame's outcome is known only after its graphs', but it came first.
            time=time.time() - (time.perf_counter() - self._end if self._end else 0.0),
            key=self.key,
            function=self.function,
            reason=as_label(reason, MAX_TEXT_LENGTH),
            remedy=as_label(remedy, MAX_TEXT_LENGTH),
            **fields,
        )
        self.session.record(event)
        for listener in listeners:
            with self.absorbing():
                listener(event)
        return event
