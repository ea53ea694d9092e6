"""The stored changes to access, and the policy that they add up to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from compile_cache.protocol.access import Right, TokenInfo
from compile_cache.protocol.limits import MAX_READ_THROUGH_DEPTH


class Issued(Struct, frozen=True, kw_only=True, tag="issued"):
    """A token was created. Only the hash of its secret is stored."""

    at: float
    sha256: str
    name: str
    grants: dict[str, Right]
    expires_at: float | None
    by: str


class Revoked(Struct, frozen=True, kw_only=True, tag="revoked"):
    """The token with this hash was revoked."""

    at: float
    sha256: str


class Linked(Struct, frozen=True, kw_only=True, tag="linked"):
    """A namespace began to read through to `trusted`, or stopped if that is None."""

    at: float
    namespace: str
    trusted: str | None


Change = Issued | Revoked | Linked


class Policy:
    """The tokens and read-through links that a set of changes adds up to.

    The order in which a server reads the changes does not matter.
    """

    def __init__(self, changes: Iterable[Change]) -> None:
        # Both of these are keyed by a token's hash.
        self.tokens: dict[str, Issued] = {}
        self._revoked_at: dict[str, float] = {}
        # This maps a namespace to the one that it trusts.
        self.links: dict[str, str] = {}
        self._trusted_by: dict[str, set[str]] = defaultdict(set)
        self.changed_at = 0.0
        for change in sorted(changes, key=_order):
            self.changed_at = change.at
            if isinstance(change, Issued):
                self.tokens[change.sha256] = change
            elif isinstance(change, Revoked):
                self._revoked_at.setdefault(change.sha256, change.at)
            elif change.trusted is None:
                self._unlink(change.namespace)
            # Two replicas may each have accepted half of a cycle; the earlier half stands.
            elif not self.link_error(change.namespace, change.trusted):
                self._unlink(change.namespace)
                self.links[change.namespace] = change.trusted
                self._trusted_by[change.trusted].add(change.namespace)

    def _unlink(self, namespace: str) -> None:
        self._trusted_by[self.links.pop(namespace, "")].discard(namespace)

    def _depth_behind(self, namespace: str) -> int:
        """Returns the length of the longest chain that ends in this namespace."""
        return max(
            (1 + self._depth_behind(it) for it in self._trusted_by.get(namespace, ())), default=0
        )

    def chain(self, namespace: str) -> tuple[str, ...]:
        """Returns the namespaces that a job in `namespace` reads, with that one first."""
        return _chain(self.links, namespace)

    def link_error(self, namespace: str, trusted: str) -> str | None:
        """Returns the reason why this link cannot be made, or None if it can."""
        if namespace in (beyond := self.chain(trusted)):
            cycle = " -> ".join([namespace, *beyond[: beyond.index(namespace) + 1]])
            return f"that would make a cycle: {cycle}"
        if self._depth_behind(namespace) + len(beyond) > MAX_READ_THROUGH_DEPTH:
            return f"a namespace may read through at most {MAX_READ_THROUGH_DEPTH} others"
        return None

    def status(self, token: Issued, now: float) -> Literal["active", "expired", "revoked"]:
        if token.sha256 in self._revoked_at:
            return "revoked"
        return "expired" if token.expires_at is not None and token.expires_at <= now else "active"

    def describe(self, token: Issued, now: float) -> TokenInfo:
        return TokenInfo(
            name=token.name,
            grants=token.grants,
            status=self.status(token, now),
            created_at=token.at,
            created_by=token.by,
            expires_at=token.expires_at,
            revoked_at=self._revoked_at.get(token.sha256),
        )


def _order(change: Change) -> tuple[float, str]:
    return change.at, repr(change) if isinstance(change, Linked) else change.sha256


def _chain(links: Mapping[str, str], namespace: str) -> tuple[str, ...]:
    chain = [namespace]
    while chain[-1] in links:
        chain.append(links[chain[-1]])
    return tuple(chain)
