"""Writes reports as CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from msgspec import Struct, structs

from compile_cache.protocol.reports import (
    Activity,
    Causes,
    Job,
    Jobs,
    Latency,
    Overview,
    Stats,
    Step,
    describe_ranks,
)

# Newer columns come last in every table, so that none moves.
_NEWER = ("functions", "functions_served", "avoided_share")
_ACTIVITY = [name for name in Activity.__struct_fields__ if name not in _NEWER]
_TIMES = ("time", "start", "end", "first_time", "last_time")
# A formula, even behind blanks or in the full-width forms that some spreadsheets accept; or what
# would be turned into a number or a date, as the job 1e5 or the version 2.10 would.
_NOT_TEXT = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\s*[\d.][\d.,:/eE+\- ]*\Z")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
_FORMULA_WITHIN = re.compile(r"(?<=[;\t\r\n])(?=[\"' ]*[=+\-@])")


def stats_table(stats: Stats, by: str) -> bytes:
    stored = () if by == "torch_version" else ("entries", "variants", "stored_bytes", "max_bytes")
    latencies = {f"latency_{name}_seconds": name for name in Latency.__struct_fields__}
    rows = (
        structs.asdict(counts)
        | {column: getattr(counts.latency, name, None) for column, name in latencies.items()}
        | {by: group}
        for group, counts in stats.by(by).items()
    )
    return _table([by, *_ACTIVITY, *latencies, *stored, *_NEWER], rows)


def series_table(overview: Overview) -> bytes:
    return _struct_table(["time", *_ACTIVITY, *_NEWER], overview.series)


def causes_table(causes: Causes) -> bytes:
    columns = "compile_seconds events namespace kind outcome cause functions reasons remedy"
    rows = (structs.replace(it, remedy=it.remedy or it.advice) for it in causes.causes)
    return _struct_table([*columns.split(), "jobs", "keys", "nearest_key", "time", "where"], rows)


def jobs_table(jobs: Jobs) -> bytes:
    columns = "namespace job run torch_version first_time last_time rank_count disagreeing_ranks"
    return _struct_table([*columns.split(), *_ACTIVITY, *_NEWER, "script"], jobs.jobs)


def ranks_table(job: Job) -> bytes:
    return _struct_table(["rank", "host", "disagrees", *_ACTIVITY, *_NEWER], job.ranks)


def timeline_table(job: Job) -> bytes:
    rows = [
        structs.asdict(step) | {"ranks": ", ".join(describe_ranks(step.ranks))}
        for step in job.steps
    ]
    return _table(Step.__struct_fields__, rows)


def _struct_table(columns: Sequence[str], rows: Iterable[Struct]) -> bytes:
    return _table(columns, map(structs.asdict, rows))


def _table(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_cell(column, row[column]) for column in columns] for row in rows)
    # Without the byte order mark, Excel reads the file in the system's code page.
    return text.getvalue().encode("utf-8-sig")


def _cell(column: str, value: Any) -> Any:
    if column in _TIMES:
        return datetime.fromtimestamp(value, timezone.utc).isoformat(timespec="milliseconds")
    if isinstance(value, list):
        value = "\n".join(value)
    return as_text(value) if isinstance(value, str) else value


def as_text(text: str) -> str:
    text = _FORMULA_WITHIN.sub("'", text.replace("\0", "\ufffd"))
    return f"'{text}" if _NOT_TEXT.match(text) else text
