"""Reads a request's namespace filter, and checks it against the caller's rights."""

from compile_cache.protocol.names import parse_namespace
from compile_cache_service.access.caller import Caller
from compile_cache_service.cache.scope import Scope
from compile_cache_service.errors import parse_or_invalid


def optional_namespace(text: str | None) -> str | None:
    return None if text is None else parse_or_invalid(parse_namespace, text)


def readable_scope(caller: Caller, text: str | None) -> Scope:
    """Returns the namespace that was asked for, or else every one that the caller may read."""
    if (namespace := optional_namespace(text)) is None:
        return Scope(caller.readable)
    caller.require("read", namespace)
    return Scope(frozenset([namespace]))
