"""The contract of the tables in which events are added up as they arrive.

A table maps a field to a row. Writing a row merges it into the one that is there, column by
column, so writers need not read first and any number of replicas can write at once.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Protocol

from msgspec import json, msgpack

Field = tuple[Any, ...]
# Numbers, strings and lists of strings: Redis's Lua has no null, and reads no bytes.
Row = list[Any]
Rows = list[tuple[Field, Row]]
Cell = tuple[str, Field]

# Lua's numbers are doubles, which hold 53 bits.
MASK_BITS = 50
KEPT_EXAMPLES = 5


class Table(NamedTuple):
    """Names a table, and says how its rows are merged and when it expires."""

    name: str
    # A rule for each column; the last holds for the rest.
    #   + sum     < least     > greatest     = the latest that is not ""
    #   | a mask, to which one bit is added  ~ a list of the latest distinct strings
    rules: str
    # When the whole table may be dropped, unless a later write says otherwise. 0 is never.
    until: float = 0.0


def merged(rules: str, old: Row, new: Row) -> Row:
    """Merges two rows, which may differ in length. `redis.tables` does the same in Lua."""
    if rules == "+":
        row = [a + b for a, b in zip(old, new, strict=False)]
    else:
        each = chain(rules, repeat(rules[-1]))
        row = [_merged(rule, a, b) for rule, a, b in zip(each, old, new, strict=False)]
    return row + old[len(row) :] + new[len(row) :]


def _merged(rule: str, old: Any, new: Any) -> Any:
    match rule:
        case "+":
            return old + new
        case "<":
            return min(old, new)
        case ">":
            return max(old, new)
        case "|":
            return old | new
        case "~":
            return [*new, *(each for each in old if each not in new)][:KEPT_EXAMPLES]
        case _:
            return old if new == "" else new


class Batch:
    """Changes that are made together, or not at all if an expectation fails."""

    def __init__(self) -> None:
        self.expected: dict[Cell, Row | None] = {}
        # Where memory is scarce, the size of each new row is added to this cell of the batch.
        self.account: Cell | None = None
        self.removed: list[Cell] = []
        self.rows: dict[Table, dict[Field, Row]] = {}

    def add(self, table: Table, field: Field, row: Row) -> None:
        rows = self.rows.setdefault(table, {})
        rows[field] = merged(table.rules, rows[field], row) if field in rows else row


class Tables(Protocol):
    """Keeps rows that merge as they are written. Every failure raises `Unavailable`."""

    def apply(self, batch: Batch) -> bool:
        """Applies a batch, or returns False if a cell is not as expected. None expects no row."""

    def read(self, names: Sequence[str]) -> list[Rows]:
        """Reads whole tables as of one moment, in any order of rows. An unknown table is empty."""

    def get(self, cells: Sequence[Cell]) -> list[Row | None]: ...

    def some(self, name: str, limit: int) -> Rows:
        """Returns up to `limit` rows, and at least one if there are any."""

    def sizes(self, names: Sequence[str]) -> list[int]: ...

    def drop(self, names: Sequence[str]) -> None: ...

    def drop_expired(self) -> None: ...


def field_text(field: Field) -> str:
    return json.encode(field).decode()


_decode_fields = json.Decoder(list[Field]).decode


def decode_rows(fields: Iterable[bytes], rows: Iterable[bytes]) -> Rows:
    return list(
        zip(_decode_fields(b"[%b]" % b",".join(fields)), map(msgpack.decode, rows), strict=True)
    )
