"""Keeps this process's copy of the access policy current, and says who holds a token.

The policy lives in the blob store alone, so nothing that happens to Redis can bring a revoked
token back. Whoever adds a change then rewrites a small version object, which every process polls.
"""

import asyncio
import hmac
import io
import logging
import threading
import time
import uuid
from concurrent.futures import Future

import msgspec

from compile_cache_service.access.caller import EVERY_RIGHT, Caller
from compile_cache_service.access.policy import Change, Policy
from compile_cache_service.access.secret import hash_of, is_token
from compile_cache_service.errors import Unauthenticated, Unavailable
from compile_cache_service.storage import copies
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.record_io import write_record

CHANGES = "v1/records/access/"
VERSION = "v1/access-version"
# The name of the secret that the server was started with.
BOOTSTRAP = "bootstrap"

POLL_SECONDS = 2.0
# An older copy of the policy is trusted for reading only.
STALE_SECONDS = 5.0
# Finds a change whose writer died before it rewrote the version.
RELIST_SECONDS = 60.0
# Bounds the reads of the store that unknown tokens can cause.
PAUSE_SECONDS = 0.05

_decode_change = msgspec.msgpack.Decoder(Change).decode

log = logging.getLogger(__name__)


class AccessControl:
    """Identifies callers by their tokens, and stores changes to the policy.

    A background thread keeps `policy` current. While the store is down, a token from the last
    policy that was read may still read, but may not write.
    """

    def __init__(self, backend: Backend, admin_token: str, admin_name: str = BOOTSTRAP) -> None:
        self._admin_name = admin_name
        self._backend = backend
        self._bootstrap_hash = hash_of(admin_token) if admin_token else ""
        self._changes: dict[str, Change] = {}
        self._copied = 0
        self._version: bytes | None = None
        self._listed_at = self._checked_at = -float("inf")
        self.policy = Policy([])
        self._refresh()
        self._next = _pending()
        self._wanted = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="access", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join()

    @property
    def asks_for_tokens(self) -> bool:
        """Stored tokens count, so that a restart without the secret does not open the cache."""
        return bool(self._bootstrap_hash or self.policy.tokens)

    def chain(self, namespace: str) -> tuple[str, ...]:
        """Returns the namespace and those that it reads through to, by the current policy."""
        return self.policy.chain(namespace)

    def is_bootstrap(self, secret: str) -> bool:
        return hmac.compare_digest(hash_of(secret), self._bootstrap_hash)

    async def identify(self, secret: str, address: str, *, only_reads: bool) -> Caller:
        if not self.asks_for_tokens:
            return Caller("", EVERY_RIGHT, address)
        if not secret:
            raise Unauthenticated("this server needs a token")
        sha256 = hash_of(secret)
        if hmac.compare_digest(sha256, self._bootstrap_hash):
            return Caller(self._admin_name, EVERY_RIGHT, address)
        if sha256 in self.policy.tokens:
            needs_refresh = not only_reads and time.monotonic() - self._checked_at > STALE_SECONDS
        else:
            # Another replica may have issued it a moment ago.
            needs_refresh = is_token(secret)
        policy = (
            await asyncio.wrap_future(self._request_refresh()) if needs_refresh else self.policy
        )
        if policy is None:
            raise Unavailable("the token cannot be checked, because the store does not answer")
        if (token := policy.tokens.get(sha256)) is None:
            raise Unauthenticated("this server does not know the token")
        caller = Caller(token.name, token.grants, address, token.expires_at, sha256)
        self.require_active(caller)
        return caller

    def require_active(self, caller: Caller) -> None:
        policy = self.policy
        if token := policy.tokens.get(caller.sha256):
            status = policy.status(token, time.time())
            if status != "active":
                what = "has expired" if status == "expired" else "has been revoked"
                raise Unauthenticated(f"the token {token.name} {what}")

    def latest(self, caller: Caller | None = None) -> Policy:
        """Returns the policy once it holds every change that any replica has acknowledged.

        It raises if one of those revoked the caller.
        """
        if (policy := self._request_refresh().result()) is None:
            raise Unavailable("tokens cannot be read from the store; the server's log says why")
        if caller:
            self.require_active(caller)
        return policy

    def commit(self, *changes: Change) -> Policy:
        for change in changes:
            write_record(self._backend, CHANGES, change.at, change)
        self._backend.store.put(VERSION, io.BytesIO(uuid.uuid4().hex.encode()))
        return self.latest()

    def _request_refresh(self) -> "Future[Policy | None]":
        """Returns the next refresh's result, which all who ask before it begins share."""
        pending = self._next
        self._wanted.set()
        return pending

    def _run(self) -> None:
        failing = False
        while not self._stopping.wait(PAUSE_SECONDS):
            self._wanted.wait(POLL_SECONDS)
            self._wanted.clear()
            answer, self._next = self._next, _pending()
            try:
                self._refresh()
            except Exception as error:
                if not failing:
                    log.warning("tokens cannot be refreshed, so the last copy is used: %s", error)
                failing = True
            else:
                failing = False
            answer.set_result(None if failing else self.policy)
        self._next.set_result(None)

    def _refresh(self) -> None:
        store = self._backend.store
        began = time.monotonic()
        [version] = store.read_many([VERSION])
        if version != self._version or began - self._listed_at > RELIST_SECONDS:
            names = list(store.names(CHANGES))
            if new := [name for name in names if name not in self._changes]:
                self._add(names, new)
            self._version, self._listed_at = version, began
        self._checked_at = began

    def _add(self, names: list[str], new: list[str]) -> None:
        store = self._backend.store
        if self._changes and len(names) < self._copied + copies.WORTH_A_COPY:
            contents = {
                n: it for n, it in zip(new, store.read_many(new), strict=True) if it is not None
            }
        else:  # with the copy, a start need not read a record for every token there ever was
            contents, self._copied = copies.read_all(store, "access", names), len(names)
        self._changes.update(
            {name: _parse(name, contents[name]) for name in new if name in contents}
        )
        self.policy = Policy(self._changes.values())


def _pending() -> "Future[Policy | None]":
    future: Future[Policy | None] = Future()
    future.set_running_or_notify_cancel()  # One waiter that gives up must not cancel the rest.
    return future


def _parse(name: str, content: bytes) -> Change:
    try:
        change: Change = _decode_change(content)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # It may be a revocation, so it is not skipped.
        raise Unavailable(
            f"the store's {name} cannot be read ({error}); restore or delete it"
        ) from None
    return change
