"""Notes which entries this process uses, so that the job's next run can fetch them ahead."""

import hashlib
import sys
import time
import uuid
from dataclasses import dataclass

from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.usage import Remember, Usage
from compile_cache.settings import Settings, script_name

# A job may be killed before its exit, so it also reports once its compiles pause for this long.
_QUIET_SECONDS = 20.0


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="backslashreplace")).hexdigest()


@dataclass(frozen=True)
class Identity:
    """Identifies a job across its runs. The arguments are hashed, since they may hold secrets."""

    names: list[str]
    script: str
    arguments: str
    rank: int

    @classmethod
    def of(cls, settings: Settings) -> "Identity":
        script = _digest("script", script_name())
        labels = [_digest("label", settings.job)] if settings.is_labelled else []
        return cls([*labels, script], script[:16], _digest(*sys.argv[1:])[:16], settings.rank)

    def guess(self, usages: list[Usage]) -> Usage | None:
        """Picks this script's likeliest usage. Other scripts may have inherited the job's label."""
        return max(
            (usage for usage in usages if usage.script == self.script),
            key=lambda usage: (usage.arguments == self.arguments, usage.rank == self.rank),
            default=None,
        )


class UsageLog:
    """Collects the keys that this process looks up, and decides when to record them."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._id = uuid.uuid4().hex
        self.used: dict[Ref, None] = {}  # in the order of first use
        self._needed: set[Ref] = set()
        self._unstorable: set[Ref] = set()
        self._changed_at: float | None = None
        self._told: Usage | None = None

    def looked_up(self, ref: Ref) -> None:
        if ref not in self.used:
            self.used[ref] = None
            self._changed_at = time.monotonic()

    def holds(self, manifest: Manifest) -> None:
        self._needed.update(manifest.needs)

    def cannot_store(self, ref: Ref) -> None:
        self._unstorable.add(ref)
        self._changed_at = time.monotonic()

    def news(self, recalled: list[Usage], *, final: bool) -> Remember | None:
        """Returns the usage to record, or None if it is as before, so restarts write nothing."""
        if self._changed_at is None and not final:
            return None
        if not final and time.monotonic() - (self._changed_at or 0.0) < _QUIET_SECONDS:
            return None
        self._changed_at = None
        refs = [ref for ref in self.used.copy() if ref not in self._needed][:MAX_BATCH]
        usage = Usage(
            id=self._id,
            script=self._identity.script,
            arguments=self._identity.arguments,
            rank=self._identity.rank,
            refs=refs,
            unstorable=[ref for ref in refs if ref in self._unstorable],
        )
        if not refs or usage == self._told or any(_serves(old, usage, final) for old in recalled):
            return None
        self._told = usage
        return Remember(self._identity.names, usage)


def _serves(old: Usage, new: Usage, final: bool) -> bool:
    is_wasteful = final and len(old.refs) > 2 * len(new.refs)
    return (
        old.script == new.script
        and set(new.refs) <= set(old.refs)
        and set(new.unstorable) <= set(old.unstorable)
        and not is_wasteful
    )
