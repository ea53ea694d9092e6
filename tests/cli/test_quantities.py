from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compile_cache.cli.text import printable
from compile_cache.quantities import (
    MAX_AGE_SECONDS,
    MAX_SIZE_BYTES,
    parse_age,
    parse_seconds,
    parse_size,
    parse_span,
)

seeded = settings(derandomize=True, deadline=None)
UNITS = {"s": 1, "min": 60, "minutes": 60, "h": 3600, "hour": 3600, "d": 86400, "days": 86400}


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(list(UNITS))), min_size=1, max_size=3),
    st.sampled_from(["", " "]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_an_age_is_the_sum_of_its_terms(terms, space, case):
    text = space.join(f"{count}{space}{case(unit)}" for count, unit in terms) + "\n"
    assert parse_age(text) == sum(count * UNITS[unit] for count, unit in terms)


@seeded
@given(st.text("0123456789.,-e dhmMinf", max_size=12))
def test_any_text_is_a_usable_age_or_refused(text):
    with suppress(ValueError):
        assert 0 <= parse_age(text) <= MAX_AGE_SECONDS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("7", "needs a unit"),
        ("3M", "minutes or months"),
        ("-1d", "not an age"),
        ("1,5h", "not an age"),
        ("", "not an age"),
        ("9999y", "too long"),
        ("1d" * 99, "at most 100 characters"),
    ],
)
def test_an_unclear_age_names_its_fault(text, words):
    with pytest.raises(ValueError, match=words):
        parse_age(text)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("0", 0),
        ("10GB", 10**10),
        ("1.5 GiB\n", 3 << 29),
        ("256mi", 256 << 20),
        ("2 gigabytes", 2 * 10**9),
        ("1PB", 10**15),
        ("1,000,000 bytes", 10**6),
        ("10_000", 10**4),
    ],
)
def test_sizes(text, count):
    assert parse_size(text) == count


@seeded
@given(st.text())
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()
    assert printable(printable(text)) == printable(text)


def test_a_lone_m_could_be_months():
    with pytest.raises(ValueError, match="minutes or months"):
        parse_age("1m")


@pytest.mark.parametrize("parse", [parse_span, parse_seconds])
def test_m_means_minutes_where_a_mistake_deletes_nothing(parse):
    assert parse("15m") == parse(" 15 m ago\n") == 900
    with pytest.raises(ValueError, match="minutes or months"):
        parse("3M")


def test_an_age_may_be_a_phrase():
    assert parse_age("1 hour and 30 minutes ago") == 5400


@pytest.mark.parametrize(
    ("text", "words"),
    [("1,5GB", "ambiguous"), ("1,500 MB", "ambiguous"), ("-1G", "not a size"), ("2PiB", "large")],
)
def test_an_unclear_size_names_its_fault(text, words):
    with pytest.raises(ValueError, match=words):
        parse_size(text)


@seeded
@given(st.text("0123456789.,_-e kKMGiBbytes", max_size=12))
def test_any_text_is_a_usable_size_or_refused(text):
    with suppress(ValueError):
        assert 0 <= parse_size(text) <= MAX_SIZE_BYTES
