"""Which entries an operator means, and which of them a purge covers."""

import re
from collections.abc import Callable

from compile_cache.protocol.admin import Purge, parse_key_prefix
from compile_cache.protocol.entries import Manifest
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.errors import Ambiguous, Invalid, NotFound
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import EntryId, PurgeRule, Selector, fold_label

KEY_LENGTH = 64


def parsed(parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise Invalid(str(error)) from None


def resolve_key(backend: Backend, text: str) -> str:
    """The one key, stored or looked up lately, that starts with `text`."""
    prefix = parsed(parse_key_prefix, text)
    if len(prefix) == KEY_LENGTH:
        return prefix
    keys = set(backend.events.keys(prefix, 2))
    after = None
    while len(keys) < 2 and (ids := backend.index.ids(prefix, after, 100)):
        keys.update(entry.key for entry in ids)
        after = ids[-1]
    if not keys:
        raise NotFound(f"no key starts with {prefix}")
    if len(keys) > 1:
        first, second, *_ = sorted(keys)
        raise Ambiguous(f"several keys start with {prefix}, such as {first} and {second}")
    return keys.pop()


def selector_for(backend: Backend, request: Purge) -> Selector:
    def label(name: str, text: str | None) -> str | None:
        # An unset shell variable must not turn into "no filter".
        if text is not None and not text.strip():
            raise Invalid(f"the {name} to purge is empty")
        return text and fold_label(text)

    selector = Selector(
        key=None if request.key is None else resolve_key(backend, request.key),
        namespace=None if request.namespace is None else parsed(parse_namespace, request.namespace),
        kind=label("kind", request.kind),
        job=label("job", request.job),
        torch_version=label("torch version", request.torch_version),
        older_than_seconds=request.older_than_seconds,
    )
    if request.all and selector != Selector():
        raise Invalid("a purge takes either filters or 'all', not both")
    if not request.all and selector == Selector():
        raise Invalid("a purge needs at least one filter, or 'all'")
    return selector


def selects_entry(selector: Selector, entry: EntryId) -> bool:
    return (
        selector.key in (None, entry.key)
        and selector.namespace in (None, entry.namespace)
        and selector.kind in (None, entry.kind)
    )


def selects_whole_entries(selector: Selector) -> bool:
    return selector == Selector(key=selector.key, namespace=selector.namespace, kind=selector.kind)


def covers(rule: PurgeRule, entry: EntryId, manifest: Manifest, made_at: float) -> bool:
    selector = rule.selector
    return (
        selects_entry(selector, entry)
        and selector.job in (None, fold_label(manifest.writer.job))
        and _is_version(manifest.writer.torch_version, selector.torch_version)
        and (not selector.older_than_seconds or made_at <= rule.at - selector.older_than_seconds)
    )


def _is_version(version: str, wanted: str | None) -> bool:
    """2.13 covers 2.13.0+cpu, and 2.1 does not."""
    if wanted is None:
        return True
    whole_number = r"(?!\d)" if wanted[-1].isdigit() else ""
    return re.match(re.escape(wanted) + whole_number, fold_label(version)) is not None
