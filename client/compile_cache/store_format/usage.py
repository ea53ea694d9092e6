"""Keeps the lists of entries that jobs used, for their next runs to fetch ahead.

A name's lists share one small object, in one of a fixed number of slots. So they need no
collection, and the rare name that takes another's slot costs that job one prefetch.
"""

from msgspec import DecodeError, Struct, msgpack

from compile_cache.protocol.entries import Entry
from compile_cache.protocol.usage import Usage

FOLDER = "v1/usage/"
SLOTS = 1 << 14
# A name keeps this many lists, for different models and ranks, with this many keys in all.
MAX_USAGES = 32
MAX_REFS = 4000


class Snapshot(Struct):
    """Copies the manifests that a job used, so that a start with no server reads them at once."""

    entries: list[Entry]
    # It is good while the store has no record of a purge or a removal after this time but these.
    since: float
    records: list[str]


class Slot(Struct, omit_defaults=True):
    """The stored object, which holds the lists of one job or script."""

    name: str
    # Newest first.
    usages: list[Usage]
    snapshot: Snapshot | None = None


def merged(usages: list[Usage], new: Usage) -> list[Usage]:
    """Adds a list, unless an equal one is there. Every rank of a large job may send the same."""
    if any(_content(old) == _content(new) for old in usages):
        return usages
    kept, room = [new], MAX_REFS - len(new.refs)
    for old in usages:
        is_outdated = old.id == new.id or _content(old)[:2] == _content(new)[:2]
        if not is_outdated and len(kept) < MAX_USAGES and len(old.refs) <= room:
            kept.append(old)
            room -= len(old.refs)
    return kept


def _content(usage: Usage) -> tuple[object, ...]:
    return usage.script, set(usage.refs), set(usage.unstorable)


def slot_name(namespace: str, name: str) -> str:
    return f"{FOLDER}{namespace}/{int(name, 16) % SLOTS:04x}"


def decode(name: str, content: bytes | None) -> Slot:
    try:
        slot = msgpack.decode(content or b"", type=Slot)
    except (DecodeError, UnicodeDecodeError):
        return Slot(name, [])
    return slot if slot.name == name else Slot(name, [])
