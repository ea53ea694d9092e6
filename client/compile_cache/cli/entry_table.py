"""Lays entries out as a table."""

from collections.abc import Sequence

from compile_cache.cli.listing import moment, ruled
from compile_cache.cli.text import SHORT_KEY, duration, size
from compile_cache.protocol.inventory import EntryRow
from compile_cache.protocol.names import DEFAULT_NAMESPACE


def entry_table(entries: Sequence[EntryRow], if_empty: str = "", sort: str = "") -> list[str]:
    """Leaves out the columns that would say nothing, so that the rest fit a terminal."""
    columns = {
        "Key": [entry.key[:SHORT_KEY] for entry in entries],
        "Namespace": [entry.namespace for entry in entries],
        "Kind": [entry.kind for entry in entries],
        "Function": [entry.function for entry in entries],
        "Job": [entry.job for entry in entries],
        "Writer": [entry.writer for entry in entries],
        "Variants": [f"{entry.variants:,}" for entry in entries],
        "Size": [size(entry.stored_bytes) for entry in entries],
        "Compile": [duration(entry.compile_seconds) for entry in entries],
        "Hits": [f"{entry.hits:,}" for entry in entries],
        "Stored": [_minute(entry.stored_at) * (sort == "stored") for entry in entries],
        "Last used": [_minute(entry.used_at) for entry in entries],
        "State": [_state(entry) for entry in entries],
    }
    if set(columns["Namespace"]) == {DEFAULT_NAMESPACE}:
        del columns["Namespace"]
    if sort != "variants" and all(entry.variants <= 1 for entry in entries):
        del columns["Variants"]
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    return ruled(list(shown), list(zip(*shown.values(), strict=True)), if_empty)


def _minute(at: float | None) -> str:
    return moment(at)[:-3] if at else ""


def _state(entry: EntryRow) -> str:
    if entry.is_foreign:
        return "read through"
    if entry.status != "stored":
        return entry.status
    return "pinned" if entry.pinned else ""
