"""The sender of a request, and what they may do."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from compile_cache.protocol.access import ALL_NAMESPACES, Right
from compile_cache_service.errors import Forbidden

EVERY_RIGHT: Mapping[str, Right] = {ALL_NAMESPACES: "admin"}
_STRENGTH = {None: 0, "read": 1, "write": 2, "admin": 3}


class Caller(Struct, frozen=True):
    """The sender of a request, with the right that their token has in each namespace.

    The admin right includes the write right, and that includes the read right. Entries are code, so
    whoever may write to a namespace can run code in every job that reads it.
    """

    # The token's name; empty on a server that asks for no token.
    name: str
    grants: Mapping[str, Right]
    address: str = ""
    expires_at: float | None = None
    # The token's hash, unless it is one that cannot be revoked.
    sha256: str = ""

    def may(self, right: Right, namespace: str | None) -> bool:
        """Says whether the caller has this right. A namespace of None stands for all of them."""
        here = _STRENGTH[self.grants.get(namespace or ALL_NAMESPACES)]
        return max(here, _STRENGTH[self.grants.get(ALL_NAMESPACES)]) >= _STRENGTH[right]

    def require(self, right: Right, namespace: str | None) -> None:
        if not self.may(right, namespace):
            everywhere = namespace in (None, ALL_NAMESPACES)
            place = "all namespaces" if everywhere else f"the namespace {namespace}"
            raise Forbidden(f"the token {self.name} lacks the {right} right in {place}")

    def require_somewhere(self, right: Right) -> None:
        if self.namespaces(right) == frozenset():
            raise Forbidden(f"the token {self.name} lacks the {right} right")

    def manages(self, namespaces: Iterable[str]) -> bool:
        return all(self.may("admin", namespace) for namespace in namespaces)

    def namespaces(self, right: Right) -> frozenset[str] | None:
        """Returns the namespaces in which the caller has this right, or None for all of them."""
        if self.may(right, None):
            return None
        return frozenset(name for name in self.grants if self.may(right, name))

    @property
    def readable(self) -> frozenset[str] | None:
        return self.namespaces("read")
