"""Which entries an operator means, and which of them a purge covers."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from compile_cache.protocol.admin import Purge, parse_key_prefix
from compile_cache.protocol.inventory import KINDS
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.errors import Ambiguous, Invalid, NotFound
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import EntryId, Origin, PurgeRule, Selector, fold_label

KEY_LENGTH = 64


def parsed(parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise Invalid(str(error)) from None


def scope_of(namespace: str | None) -> list[str] | None:
    return None if namespace is None else [parsed(parse_namespace, namespace)]


def optional_label(name: str, text: str | None, action: str = "match") -> str | None:
    # An unset shell variable must not turn into "no filter".
    if text is not None and not text.strip():
        raise Invalid(f"the {name} to {action} is empty")
    return text and fold_label(text)


def resolve_key(backend: Backend, text: str, within: Collection[str] | None = None) -> str:
    """The one key, stored or looked up lately, that starts with `text` in these namespaces."""
    prefix = parsed(parse_key_prefix, text)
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


def selector_for(backend: Backend, request: Purge, resolved_key: str | None = None) -> Selector:
    """`resolved_key` is what the request's key, if it has one, stood for in an earlier step."""

    def label(name: str, text: str | None) -> str | None:
        return optional_label(name, text, "purge")

    key = request.key
    if key is not None:
        key = resolved_key or resolve_key(backend, key, scope_of(request.namespace))
    selector = Selector(
        key=key,
        namespace=None if request.namespace is None else parsed(parse_namespace, request.namespace),
        kind=label("kind", request.kind),
        job=label("job", request.job),
        writer=label("writer", request.writer),
        torch_version=label("torch version", request.torch_version),
        older_than_seconds=request.older_than_seconds,
    )
    if selector.kind not in (None, *KINDS):
        _require_stored_kind(backend, selector)
    if request.all and selector != Selector():
        raise Invalid("a purge takes either filters or 'all', not both")
    if not request.all and selector == Selector():
        raise Invalid("a purge needs at least one filter, or 'all'")
    return selector


def _require_stored_kind(backend: Backend, selector: Selector) -> None:
    """A mistyped kind would purge nothing, and look like success."""
    stored = {t.kind for t in backend.index.usage() if selector.namespace in (None, t.namespace)}
    if selector.kind not in stored:
        kinds = ", ".join(sorted({*KINDS, *stored}))
        raise Invalid(f"there is no kind {selector.kind!r}; there are {kinds}")


def selects_entry(selector: Selector, entry: EntryId) -> bool:
    return (
        selector.key in (None, entry.key)
        and selector.namespace in (None, entry.namespace)
        and selector.kind in (None, entry.kind)
    )


def selects_whole_entries(selector: Selector, but_for_writer: str | None = None) -> bool:
    key, namespace, kind = selector.key, selector.namespace, selector.kind
    return selector == Selector(key=key, namespace=namespace, kind=kind, writer=but_for_writer)


class Rules:
    """Past purges. Most name one key, and those are not tried on every other."""

    def __init__(self, rules: Iterable[PurgeRule]) -> None:
        self._by_key = defaultdict(list)
        for rule in sorted(rules, key=lambda rule: -rule.at):
            self._by_key[rule.selector.key].append(rule)

    def covering(self, entry: EntryId, origin: Origin, made_at: float) -> PurgeRule | None:
        """A purge that came after this variant was made, and would have removed it."""
        for rule in chain(self._by_key.get(entry.key, ()), self._by_key.get(None, ())):
            if rule.at > made_at and covers(rule, entry, origin, made_at):
                return rule
        return None


def covers(rule: PurgeRule, entry: EntryId, origin: Origin, made_at: float) -> bool:
    selector = rule.selector
    return (
        selects_entry(selector, entry)
        and selector.job in (None, fold_label(origin.job))
        and selector.writer in (None, fold_label(origin.writer))
        and _is_version(origin.torch_version, selector.torch_version)
        and (not selector.older_than_seconds or made_at <= rule.at - selector.older_than_seconds)
    )


def _is_version(version: str, wanted: str | None) -> bool:
    """2.13 covers 2.13.0+cpu, and 2.1 does not."""
    if wanted is None:
        return True
    whole_number = r"(?!\d)" if wanted[-1].isdigit() else ""
    return re.match(re.escape(wanted) + whole_number, fold_label(version)) is not None
