"""Issues, lists and revokes tokens. An admin manages those that lie within their namespaces."""

import re
import time

from msgspec import structs

from compile_cache.protocol.access import IssuedToken, NewToken, Tokens, merge_grants
from compile_cache_service.access import audit
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.control import BOOTSTRAP, AccessControl
from compile_cache_service.access.policy import Issued, Revoked
from compile_cache_service.access.secret import hash_of, is_token, new_token, redact
from compile_cache_service.errors import Ambiguous, Forbidden, Invalid, NotFound
from compile_cache_service.storage.backend import Backend


def issue(
    backend: Backend, access: AccessControl, caller: Caller, request: NewToken
) -> IssuedToken:
    if not access.asks_for_tokens:
        raise Invalid("this server does not use tokens; restart it with --admin-token-file")
    name = _parse_name(access, request.name)
    try:
        grants = merge_grants(request.grants.items())
    except ValueError as error:
        raise Invalid(str(error)) from None
    if not grants:
        raise Invalid("a token needs at least one right")
    for namespace in grants:
        caller.require("admin", namespace)
    policy, now = access.latest(caller), time.time()
    for other in policy.tokens.values():
        # Entries record their writer by name, so a name does not pass to a stranger.
        if other.name == name and (
            policy.status(other, now) == "active" or not caller.manages(other.grants)
        ):
            raise Ambiguous(f"a token named {name} already exists")
    secret = new_token()
    token = Issued(
        at=now,
        sha256=hash_of(secret),
        name=name,
        grants=grants,
        expires_at=_expiry(caller, request.lifetime_seconds, now),
        by=caller.name,
    )
    policy = access.commit(token)
    details = {"token": name, "grants": grants, "expires_at": token.expires_at}
    audit.record(backend, caller, "token create", details)
    return IssuedToken(**structs.asdict(policy.describe(token, now)), token=secret)


def listing(access: AccessControl, caller: Caller) -> Tokens:
    caller.require_somewhere("admin")
    policy, now = access.latest(caller), time.time()
    managed = (token for token in policy.tokens.values() if caller.manages(token.grants))
    return Tokens([policy.describe(token, now) for token in managed])


def revoke(backend: Backend, access: AccessControl, caller: Caller, name_or_token: str) -> Tokens:
    caller.require_somewhere("admin")
    text = name_or_token.strip()
    if access.is_bootstrap(text) or text.lower() == BOOTSTRAP:
        raise Invalid("to revoke the bootstrap token, restart every server without it")
    policy, now = access.latest(caller), time.time()
    matching = [
        token
        for token in policy.tokens.values()
        if (token.sha256 == hash_of(text) if is_token(text) else token.name == text.lower())
        and caller.manages(token.grants)
    ]
    if not matching:
        raise NotFound("no token that you manage has that name; see `cachectl token list`")
    policy = access.commit(
        *(Revoked(at=now, sha256=t.sha256) for t in matching if policy.status(t, now) != "revoked")
    )
    details = {"token": matching[-1].name, "grants": matching[-1].grants}
    audit.record(backend, caller, "token revoke", details)
    return Tokens([policy.describe(token, now) for token in matching])


def _parse_name(access: AccessControl, text: str) -> str:
    name = text.strip().lower()
    if redact(name) != name or access.is_bootstrap(text.strip()):
        raise Invalid("a token's name is shown in logs, so it must not be a token")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,62}", name):
        raise Invalid(
            "a token's name must be 1 to 63 letters, digits, dots, dashes, underscores or @, "
            "starting with a letter or digit"
        )
    if name == BOOTSTRAP:
        raise Invalid(f"the name {BOOTSTRAP} is reserved for the server's --admin-token")
    return name


def _expiry(caller: Caller, lifetime_seconds: float | None, now: float) -> float | None:
    """Returns when a new token expires, which is never later than the caller's own does."""
    if lifetime_seconds is None:
        return caller.expires_at
    if lifetime_seconds == 0:
        raise Invalid("a token's lifetime must be more than zero; leave it out for no expiry")
    if caller.expires_at is not None and now + lifetime_seconds > caller.expires_at:
        raise Forbidden(
            f"the token {caller.name} expires sooner, and cannot issue one that outlives it"
        )
    return now + lifetime_seconds
