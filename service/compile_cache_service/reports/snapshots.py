"""Keeps the hourly sums in the blob store, so that they outlive Redis.

A record is a copy of what one generation of the tables counted in one hour. Those sums only grow,
so of several copies the one with the most changes holds the others, whichever replica wrote it.
Different generations counted different events, and are added.
"""

import io
import logging
import re
import time
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Literal, NamedTuple

import msgspec
from msgspec import msgpack

from compile_cache_service.batching import batched
from compile_cache_service.reports import counters, rollups, settled
from compile_cache_service.reports.counters import CHANGES
from compile_cache_service.reports.periods import DAY, HOURLY, Period
from compile_cache_service.reports.rollups import HOURS, STATE, UNSAVED_HOURS
from compile_cache_service.reports.settled import Settled, Sum
from compile_cache_service.storage import copies
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Batch, Field, Row, Tables

FOLDER = "v1/records/statistics/"
_RESTORED = (STATE.name, ("restored",))
_ADDED_TOGETHER = 48
_MONTH = 30 * DAY

log = logging.getLogger(__name__)


class _Record(msgspec.Struct, kw_only=True):
    """The stored sums of one hour."""

    format: Literal[1] = 1
    saved_at: float
    # Namespace, kind and torch version, with the columns of `counters`.
    rows: list[tuple[tuple[str, str, str], list[float]]]


class _Copy(NamedTuple):
    """Names a stored record. Of two for one hour and generation, the greater is the later."""

    hour: int
    generation: str
    changes: int

    @property
    def name(self) -> str:
        return f"{_folder_of(self.hour)}{self.generation}-{self.changes}"


def save(backend: Backend) -> None:
    tables = backend.events.tables
    for (generation, hour), unsaved in tables.read([UNSAVED_HOURS.name])[0]:
        if rows := _held(tables, generation, hour):
            copy = _Copy(hour, generation, int(sum(row[CHANGES] for row in rows.values())))
            record = _Record(saved_at=time.time(), rows=list(rows.items()))
            backend.store.put(copy.name, io.BytesIO(msgpack.encode(record)))
            others = _copies(backend.store.names(_folder_of(hour)))
            backend.store.delete([c.name for c in others if c[:2] == copy[:2] and c < copy])
        batch = Batch()
        cell = (UNSAVED_HOURS.name, (generation, hour))
        batch.expected[cell] = unsaved
        batch.removed.append(cell)
        tables.apply(batch)


def is_restored(tables: Tables) -> bool:
    return tables.get([_RESTORED])[0] is not None


def restore(backend: Backend, is_stopping: Callable[[], bool]) -> None:
    """Adds whatever the records hold and the tables lack. Replicas may do so at the same time."""
    tables = backend.events.tables
    generation = rollups.current_generation(tables)
    past, known = settled.read(backend.store), dict(tables.read([HOURS.name])[0])
    if not past.is_within(known):
        past.absorb(tables, time.time())
        known = dict(tables.read([HOURS.name])[0])
    # Tables that hold a part of the settled hours can only be compared hour by hour.
    names = _names_from(backend, past.before if past.is_within(known) else 0)
    latest = {(c.generation, c.hour): c for c in _copies(names)}
    wanted = [copy for hour, copy in latest.items() if copy.changes > known.get(hour, [0])[0]]
    is_whole = True
    for month, its_copies in groupby(sorted(wanted), _month):
        if is_stopping():
            return
        contents = _read_month(backend, month, latest.values())
        for some in batched(its_copies, _ADDED_TOGETHER):
            # One that is gone has been replaced, which the next round will see.
            found = {copy: contents[copy.name] for copy in some if copy.name in contents}
            is_whole &= _absorb(tables, found) and len(found) == len(some)
    _settle(backend, past, list(latest.values()))
    _copy_months(backend, [copy for copy in latest.values() if copy.hour >= past.before])
    if is_whole:
        batch = Batch()
        rollups.expect_generation(batch, generation)
        batch.add(STATE, _RESTORED[1], [1])
        tables.apply(batch)


def _names_from(backend: Backend, hour: int) -> Iterable[str]:
    assert backend.dated, "only a bucket keeps snapshots"
    # SeaweedFS skips the whole of a folder that a listing is to start after.
    after = f"{FOLDER}{hour - 1:012d}" if hour else ""
    return (each.name for each in backend.dated(FOLDER, after))


def _settle(backend: Backend, past: Settled, latest: list[_Copy]) -> None:
    """Adds to `past` the hours that have become old enough, and stores it."""
    now = time.time()
    before = settled.horizon(now)
    if not (due := [copy for copy in latest if past.before <= copy.hour < before]):
        return
    hours, sums = [], []
    for month, its_copies in groupby(sorted(due), _month):
        contents = _read_month(backend, month, latest)
        for copy in its_copies:
            if copy.name not in contents:
                return
            if (record := _decoded(copy, contents[copy.name])) and record.rows:
                hours.append((copy.generation, copy.hour, copy.changes))
                sums += [Sum(_moment(copy, record, now), *row) for row in record.rows]
    past.add(sums, now)
    past.before, past.hours = before, past.hours + hours
    settled.write(backend.store, past)
    spent = range(_month(min(due)), before // _MONTH)
    backend.store.delete([f"{copies.FOLDER}statistics-{month}" for month in spent])


def _month(copy: _Copy) -> int:
    return copy.hour // _MONTH


def _read_month(backend: Backend, month: int, latest: Iterable[_Copy]) -> dict[str, bytes]:
    names = [copy.name for copy in latest if _month(copy) == month]
    return copies.read_all(backend.store, f"statistics-{month}", names)


def _copy_months(backend: Backend, latest: list[_Copy]) -> None:
    """Keeps each month's records in one object too, which a restore then reads in their place."""
    tables = backend.events.tables
    for month, group in groupby(sorted(latest), _month):
        names, field = [copy.name for copy in group], ("copied", month)
        [copied] = tables.get([(STATE.name, field)])
        if len(names) >= (copied or [0])[0] + copies.WORTH_A_COPY:
            copies.read_all(backend.store, f"statistics-{month}", names)
            batch = Batch()
            batch.add(STATE, field, [len(names)])
            tables.apply(batch)


def _absorb(tables: Tables, contents: dict[_Copy, bytes]) -> bool:
    """Adds what records hold and the tables lack. Returns False if another writer interfered."""
    now, batch = time.time(), Batch()
    cells = [(HOURS.name, (copy.generation, copy.hour)) for copy in contents]
    batch.expected.update(zip(cells, tables.get(cells), strict=True))
    for (copy, content), cell in zip(contents.items(), cells, strict=True):
        if (record := _decoded(copy, content)) is None:
            continue
        held = _held(tables, copy.generation, copy.hour) if batch.expected[cell] else {}
        if batch.expected[cell] and not held:
            continue  # Counted already, and too old to compare with.
        moment = _moment(copy, record, now)
        for field, row in record.rows:
            ours = held.get(field) or counters.new_row()
            lacking = [max(0, a - b) for a, b in zip(counters.total([row]), ours, strict=False)]
            if lacking[CHANGES]:
                rollups.add(batch, copy.generation, field, lacking, moment, now)
    return tables.apply(batch)


def _decoded(copy: _Copy, content: bytes) -> _Record | None:
    try:
        return msgpack.decode(content, type=_Record)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        log.warning("%s is left out of the statistics: %s", copy.name, error)
        return None


def _moment(copy: _Copy, record: _Record, now: float) -> float:
    """Minutes are not archived, so an hour's events all go in the last that can have had any."""
    period = Period(HOURLY, copy.hour)
    return max(period.start, min(record.saved_at, now, period.end - 1))


def _held(tables: Tables, generation: str, hour: int) -> dict[Field, Row]:
    [rows] = tables.read([rollups.table_of(Period(HOURLY, hour)).name])
    return {field[:3]: row for field, row in rows if field[3] == generation}


def _folder_of(hour: int) -> str:
    return f"{FOLDER}{hour:012d}/"


def _copies(names: Iterable[str]) -> list[_Copy]:
    """Parses and sorts names, so that the latest of each hour and generation comes last."""
    found = (re.fullmatch(rf"{FOLDER}(\d{{12}})/([0-9a-f]+)-(\d+)", name) for name in names)
    return sorted(_Copy(int(match[1]), match[2], int(match[3])) for match in found if match)
