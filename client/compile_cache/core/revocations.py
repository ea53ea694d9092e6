"""Removes this machine's copies of what was purged or quarantined, wanted by this job or not.

A later job may find the server away, and would then use whatever copies remain.
"""

import threading
import time
from contextlib import suppress

import msgspec

from compile_cache.backends.base import Backend
from compile_cache.core.local import LocalCopy, LocalTier, write_atomically
from compile_cache.core.wait_budget import QUICK_SECONDS, WaitBudget
from compile_cache.log import logger
from compile_cache.protocol.entries import Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.revocations import Holdings

# A machine with more keys than this asks what was revoked lately, and does not name its own.
_FEW_KEYS = 100


class _Note(msgspec.Struct):
    """Records when all copies were last known to be good, and for which namespaces."""

    time: float
    scope: str


def is_revoked(copy: LocalCopy, withdrawal: Withdrawal | None, since_asked: float) -> bool:
    if withdrawal is None or withdrawal.cause == "evicted":
        return False
    is_older = copy.age_seconds >= withdrawal.age_seconds + since_asked
    return is_older or withdrawal.cause == "quarantined"


class RevocationCheck:
    """Asks the server in the background which local copies were revoked, and removes them."""

    def __init__(self, backend: Backend, local: LocalTier) -> None:
        self._backend = backend
        self._local = local
        self._earned = 0.0
        self._done = threading.Event()
        threading.Thread(target=self._run, name="compile-cache-purges", daemon=True).start()

    def finish(self, budget: WaitBudget) -> None:
        before = self._earned
        budget.wait(self._done, lambda: self._earned - before)

    def _run(self) -> None:
        try:
            with self._local.revocation_lock() as is_ours:
                if is_ours:
                    self._check_all()
        except Exception as error:  # the job's own lookups will meet the fault, and report it
            logger.debug("the copies could not be checked", exc_info=error)
        finally:
            self._done.set()

    def _check_all(self) -> None:
        now, note = time.time(), self._last_note()
        has_many = len(self._local.refs(_FEW_KEYS + 1)) > _FEW_KEYS
        scope = ""
        if has_many and note and note.time <= now:
            scope = self._check(Holdings([], now - note.time))
        if not (note and scope == note.scope):
            refs = self._local.refs()
            for start in range(0, len(refs), MAX_BATCH):
                scope = self._check(Holdings(refs[start : start + MAX_BATCH]))
        if scope:
            write_atomically(self._local.revocation_note, msgspec.msgpack.encode(_Note(now, scope)))

    def _last_note(self) -> _Note | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self._local.revocation_note.read_bytes(), type=_Note)
        return None

    def _check(self, holdings: Holdings) -> str:
        asked_at = time.monotonic()
        answer = self._backend.revocations(holdings)
        self._earned += min(time.monotonic() - asked_at, QUICK_SECONDS)
        for each in answer.revocations:
            for copy in self._local.copies(each.ref):
                is_listed = copy.manifest.blob.digest in each.remaining
                if not is_listed and is_revoked(copy, each.withdrawal, time.monotonic() - asked_at):
                    self._local.remove(copy.manifest)
        return answer.scope
