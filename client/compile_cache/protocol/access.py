"""Defines the JSON messages about tokens, read-through and the admin log."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Label, Seconds, parse_namespace

# Each right includes those before it.
Right = Literal["read", "write", "admin"]
ALL_NAMESPACES = "*"
# Grants map each namespace, or ALL_NAMESPACES, to a right.
Grants = Annotated[dict[Label, Right], Meta(max_length=MAX_BATCH)]


def merge_grants(pairs: Iterable[tuple[str, Right]]) -> Grants:
    """Cleans the spelling of namespaces, and keeps the strongest right in each."""
    return {
        ALL_NAMESPACES if text.strip() == ALL_NAMESPACES else parse_namespace(text): right
        for text, right in sorted(pairs, key=lambda pair: get_args(Right).index(pair[1]))
    }


class Identity(Struct, kw_only=True):
    """Answers `GET /v1/whoami`."""

    authenticated: bool  # False on a server that asks for no token
    name: str
    grants: Grants
    expires_at: float | None = None


# Unknown fields are refused, because ignoring a restriction would widen the token.
class NewToken(Struct, kw_only=True, forbid_unknown_fields=True):
    """Is the body of `POST /v1/tokens`, which is answered by `IssuedToken`."""

    name: Label
    grants: Grants
    lifetime_seconds: Seconds | None = None


class TokenInfo(Struct, kw_only=True):
    name: str
    grants: Grants
    status: Literal["active", "expired", "revoked"]
    created_at: float
    created_by: str
    expires_at: float | None = None
    revoked_at: float | None = None


class IssuedToken(TokenInfo, kw_only=True):
    token: str  # shown only this once, as the server keeps just its hash


class Tokens(Struct):
    """Answers `GET /v1/tokens` and `RevokeToken`."""

    tokens: list[TokenInfo]


class RevokeToken(Struct, forbid_unknown_fields=True):
    """Is the body of `POST /v1/tokens/revoke`."""

    # This is the token's name, or the token itself.
    name: Label


class ReadThrough(Struct, forbid_unknown_fields=True):
    """Asks `POST /v1/read-through` to let jobs in `namespace` read `trusted`. None ends that."""

    namespace: Label
    trusted: Label | None


class ReadThroughs(Struct):
    """Answers `GET /v1/read-through`."""

    links: list[ReadThrough]


class Action(Struct, frozen=True, kw_only=True):
    """Holds one line of the admin log."""

    time: float
    actor: str  # the token's name, or empty on a server that asks for none
    address: str = ""
    action: str
    details: dict[str, object] = {}
    # A purge names the record that exists until its end. `finished` is None for other actions.
    operation: str = ""
    finished: bool | None = None


class Actions(Struct):
    """Answers `GET /v1/audit?limit=&since_seconds=&cursor=`, newest first."""

    actions: list[Action]
    cursor: str | None = None  # where the next page begins, if there may be one
