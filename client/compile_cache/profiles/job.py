"""Reads one job's shape profile, and adds to it what this process sees.

Each write is a new variant, named by its content, and the profile is the join of all variants. A
write folds in the variants that it finds, so the oldest can be dropped at the server's cap.
"""

from collections.abc import Callable
from functools import reduce

from compile_cache.core.bundle import Files
from compile_cache.core.lookup import Candidate, Lookup
from compile_cache.core.session import Session
from compile_cache.keys.key import opaque
from compile_cache.profiles.profile import (
    KIND,
    Profile,
    Shape,
    covers,
    from_files,
    join,
    join_shapes,
    key_parts,
    to_files,
)
from compile_cache.protocol.entries import Manifest

# This takes a key and what this rank read, and returns what the attempt's first rank read.
Agree = Callable[[str, Files], Files]

_UNSEEN = Shape()


class JobProfile:
    """Widens the shapes that Dynamo sees by those of the job's earlier attempts."""

    def __init__(self, session: Session, job_id: str, tag: str) -> None:
        self._session = session
        self._job_id = job_id
        self._tag = tag
        self._is_read = False
        # This profile steers compiles. Other processes' writes do not change it.
        self._start: Profile = {}
        # This is kept apart from what was read, so that a job does not write back what was reset.
        self._observed: dict[str, dict[str, Shape]] = {}
        self._has_news = False

    def begin(self, agree: Agree) -> None:
        """Fixes the profile to use, at the first compile and after torch.compiler.reset()."""
        if not self._is_read:
            self._is_read = True
            self._start = self._read(agree)
        self._start = join(self._start, {name: dict(s) for name, s in self._observed.items()})

    def observe(self, function: str, source: str, shape: Shape) -> Shape:
        """Notes an input's shape, and returns it joined with those of earlier attempts."""
        earlier = self._start.get(function, {}).get(source, _UNSEEN)
        joined = join_shapes(earlier, shape)
        inputs = self._observed.setdefault(function, {})
        before = inputs.get(source, _UNSEEN)
        inputs[source] = join_shapes(before, shape)
        self._has_news |= joined != earlier and inputs[source] != before
        return joined

    def save(self) -> None:
        """Stores what is new. It runs after each frame, since a job may be preempted."""
        if not self._has_news:
            return
        self._has_news = False
        lookup = self._lookup()
        with lookup.storing():
            manifests = lookup.manifests()
            # If the server did not answer, this machine's copies may date from before a reset.
            is_current = not lookup.has_failed
            variants = self._open(lookup, manifests)
            stored = _join_all(variants) if is_current else {}
            if (merged := join(stored, self._observed)) == stored:
                return
            files = to_files(merged)
            new = lookup.store(files, 0.0, condition=opaque(b"".join(files.values()))).manifest
            for candidate, profile in variants:
                if candidate.manifest.variant != new.variant and covers(merged, profile):
                    # Otherwise this machine would upload it again once the server drops it.
                    self._session.local.remove(candidate.manifest)

    def _read(self, agree: Agree) -> Profile:
        lookup = self._lookup()
        found: Profile = {}
        used = []
        for candidate, profile in self._open(lookup, lookup.manifests()):
            with lookup.absorbing():
                if covers(found, profile):
                    self._session.local.remove(candidate.manifest)
                else:
                    found = join(found, profile)
                    used.append(candidate)
                    self._session.catalog.remember(candidate.manifest)
        with lookup.absorbing():
            found = from_files(agree(lookup.ref.key, to_files(found)))
        if used and found:
            lookup.hit(max(used, key=lambda candidate: candidate.downloaded))
        else:
            if used:
                lookup.miss_reason = "there was no profile when this attempt's first rank asked"
            lookup.no_hit()
        return found

    def _lookup(self) -> Lookup:
        lookup = Lookup(self._session, KIND, self._job_id)
        lookup.set_key(lambda: key_parts(self._job_id, self._tag))
        return lookup

    @staticmethod
    def _open(lookup: Lookup, manifests: list[Manifest]) -> list[tuple[Candidate, Profile]]:
        variants = []
        for manifest in manifests:
            with lookup.absorbing():
                if candidate := lookup.open(manifest):
                    variants.append((candidate, from_files(candidate.files)))
        return variants


def _join_all(variants: list[tuple[Candidate, Profile]]) -> Profile:
    nothing: Profile = {}
    return reduce(join, (profile for _, profile in variants), nothing)
