"""Decides which variants a purge covers, during the purge and when one is offered later."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from compile_cache.store_format.records import EntryId, Origin, PurgeRule, Selector, fold_label


class Rules:
    """The filters of past purges, indexed by key because most of them name one."""

    def __init__(self, rules: Iterable[PurgeRule]) -> None:
        self._by_key = defaultdict(list)
        for rule in sorted(rules, key=lambda rule: -rule.at):
            self._by_key[rule.selector.key].append(rule)

    def covering(self, entry: EntryId, origin: Origin, made_at: float) -> PurgeRule | None:
        """Returns a purge that came after this variant was made and would have removed it."""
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


def selects_entry(selector: Selector, entry: EntryId) -> bool:
    return (
        selector.key in (None, entry.key)
        and selector.namespace in (None, entry.namespace)
        and selector.kind in (None, entry.kind)
    )


def selects_whole_entries(selector: Selector, but_for_writer: str | None = None) -> bool:
    key, namespace, kind = selector.key, selector.namespace, selector.kind
    return selector == Selector(key=key, namespace=namespace, kind=kind, writer=but_for_writer)


def _is_version(version: str, wanted: str | None) -> bool:
    """Matches a version by its start: 2.13 covers 2.13.0+cpu, and 2.1 does not."""
    if wanted is None:
        return True
    whole_number = r"(?!\d)" if wanted[-1].isdigit() else ""
    return re.match(re.escape(wanted) + whole_number, fold_label(version)) is not None
