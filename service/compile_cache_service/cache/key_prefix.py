"""Finds the whole key that an operator means by its first few digits."""

from collections.abc import Collection

from compile_cache.protocol.admin import parse_key_prefix
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.errors import Ambiguous, NotFound, parse_or_invalid
from compile_cache_service.storage.backend import Backend

KEY_LENGTH = 64


def resolve_key(backend: Backend, text: str, within: Collection[str] | None = None) -> str:
    """Returns the one key, stored or recently looked up, that starts with `text`."""
    prefix = parse_or_invalid(parse_key_prefix, text)
    if len(prefix) == KEY_LENGTH:
        return prefix
    # The log's keys are of every namespace.
    keys = set(backend.events.keys(prefix, 2) if within is None else ())
    after = None
    while len(keys) < 2 and (ids := backend.index.ids(prefix, after, BATCH)):
        keys.update(entry.key for entry in ids if within is None or entry.namespace in within)
        after = ids[-1]
    if not keys:
        raise NotFound(f"no key starts with {prefix}")
    if len(keys) > 1:
        first, second, *_ = sorted(keys)
        raise Ambiguous(f"several keys start with {prefix}, such as {first} and {second}")
    return keys.pop()
