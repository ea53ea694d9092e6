"""Removes this machine's copies of what was purged or quarantined, wanted by this job or not.

A later job may find the server away, and would then use whatever copies remain.
"""

import threading
import time

from compile_cache.local import Copy, LocalTier
from compile_cache.log import logger
from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.revocations import Holdings
from compile_cache.remote.patience import QUICK_SECONDS, Patience
from compile_cache.remote.server import Server


def is_revoked(copy: Copy, withdrawal: Withdrawal | None, since_asked: float) -> bool:
    if withdrawal is None or withdrawal.cause == "evicted":
        return False
    is_older = copy.age_seconds >= withdrawal.age_seconds + since_asked
    return is_older or withdrawal.cause == "quarantined"


class Audit:
    def __init__(self, server: Server, local: LocalTier) -> None:
        self._server = server
        self._local = local
        self._earned = 0.0
        self._done = threading.Event()
        threading.Thread(target=self._run, name="compile-cache-audit", daemon=True).start()

    def finish(self, patience: Patience) -> None:
        before = self._earned
        patience.wait(self._done, lambda: self._earned - before)

    def _run(self) -> None:
        try:
            with self._local.audit_turn() as is_ours:
                refs = self._local.refs() if is_ours else []
                for start in range(0, len(refs), MAX_BATCH):
                    self._check(refs[start : start + MAX_BATCH])
        except Exception as error:  # the job's own lookups will meet the fault, and report it
            logger.debug("the copies could not be checked", exc_info=error)
        finally:
            self._done.set()

    def _check(self, refs: list[Ref]) -> None:
        asked_at = time.monotonic()
        revocations = self._server.revocations(Holdings(refs))
        self._earned += min(time.monotonic() - asked_at, QUICK_SECONDS)
        for each in revocations:
            for copy in self._local.copies(each.ref):
                is_listed = copy.manifest.blob.digest in each.remaining
                if not is_listed and is_revoked(copy, each.withdrawal, time.monotonic() - asked_at):
                    self._local.remove(copy.manifest)
