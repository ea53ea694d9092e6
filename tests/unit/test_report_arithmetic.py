import re
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compile_cache.core import costs
from compile_cache.core.costs import Cost
from compile_cache.protocol.events import Event
from compile_cache.protocol.reports import ranges_of
from compile_cache_service.reports import periods
from compile_cache_service.reports.csv_export import as_text
from compile_cache_service.reports.periods import Period
from compile_cache_service.reports.rank_set import RankSet
from compile_cache_service.storage.tables import MASK_BITS

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.floats(1, 1e9), st.floats(1.7e9, 2e9))
def test_a_range_is_covered_once_by_periods_that_are_still_kept(age, now):
    first = Period.first(age, now)
    for found in (periods.steps(first, now), periods.cover(first, now)):
        assert found[0].start == first.start
        assert found[-1].start <= now < found[-1].end
        assert all(a.end == b.start for a, b in pairwise(found))
        assert all(period in periods.holding(period.start, now) for period in found)
        assert len(found) < 170


@seeded
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 120)), max_size=8))
def test_a_rank_set_is_a_set(stretches):
    ranks = {first + n for first, length in stretches for n in range(length)}
    found = RankSet((rank // MASK_BITS, 1 << rank % MASK_BITS) for rank in ranks)
    assert (len(found), found.ranges()) == (len(ranks), ranges_of(sorted(ranks)))
    assert {rank for rank in range(500) if rank in found} == ranks


@seeded
@given(st.text("=+-@;\t\r\n \"'a1", max_size=8))
def test_no_cell_is_a_formula_whatever_the_separator(text):
    for cell in re.split(r"[;\t\r\n]", as_text(text)):
        assert not cell.lstrip().startswith(tuple("=+-@"))
    assert as_text(text).replace("'", "") == text.replace("'", "")


@pytest.mark.parametrize(
    ("text", "cell"), [("1e5", "'1e5"), ("2.10", "'2.10"), ("0-7", "'0-7"), ("a-b", "a-b")]
)
def test_text_that_looks_like_a_number_stays_text(text, cell):
    assert as_text(text) == cell


def test_each_second_of_nested_compiles_is_charged_once(monkeypatch):
    clock, sequels = [0.0], []
    monkeypatch.setattr(
        costs, "time", SimpleNamespace(thread_time=float, perf_counter=lambda: clock[0])
    )

    def look_up(cost, kind, outcome, seconds, then):
        cost.looked_up(Event(outcome=outcome, kind=kind, time=0, seconds=seconds))
        clock[0] += seconds + then

    frame = Cost(sequels.append)
    with frame.span():
        look_up(frame, "frame", "bypass", 1, then=2)
        for outcome, compiling in [("hit", 0), ("miss", 30)]:
            fx = Cost(sequels.append)
            with fx.span():
                look_up(fx, "fx", outcome, 4, then=compiling)
                kernel = Cost(sequels.append)
                look_up(kernel, "cpp", outcome, 0, then=0)
                kernel.stored(20)
                fx.stored(99)
        clock[0] += 5
    alone = Cost(sequels.append)
    look_up(alone, "triton", "miss", 1, then=8)
    alone.stored(8)
    alone.stored(8)
    assert [(each.kind, each.compile_seconds, each.nested) for each in sequels] == [
        ("cpp", 20, True),
        ("fx", 30, False),
        ("frame", 7, False),
        ("triton", 8, False),
    ]
