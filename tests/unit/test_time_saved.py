"""The clocks and scales behind the time that a job says it saved."""

import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
from msgspec import structs

from compile_cache.core import costs, pace, savings, stats, timers
from compile_cache.core.savings import StockSeconds
from tests.service.protocol_client import manifest


@pytest.fixture
def wait(monkeypatch):
    now = SimpleNamespace(wall=0.0, cpu=0.0)
    clocks = SimpleNamespace(perf_counter=lambda: now.wall, thread_time=lambda: now.cpu)
    for module in (costs, timers):
        monkeypatch.setattr(module, "time", clocks)
    monkeypatch.setattr(pace, "work_seconds", lambda: now.cpu)
    monkeypatch.setattr(pace, "share_of_a_core", lambda: 1.0)
    monkeypatch.setattr(pace, "_ticks_of_descendants", lambda process: 0)

    def wait(seconds, *, stalled=False):
        now.wall += seconds
        now.cpu += 0 if stalled else seconds

    return wait


def test_the_stock_clock_stands_still_in_the_client_except_for_pytorchs_work(wait):
    recorder, start = stats.StatsRecorder(), timers.stock_clock()
    wait(1)
    with recorder.timing("client_seconds"), recorder.timing("key_seconds"):
        wait(10)
        assert timers.stock_clock() - start == pytest.approx(1)
        with recorder.untimed():
            wait(100)
            with recorder.timing("client_seconds"):
                wait(1000)
        with recorder.untimed("key_seconds"):
            wait(10_000)
    assert timers.stock_clock() - start == pytest.approx(101)
    totals = recorder.stats("", 0)
    assert (totals.client_seconds, totals.key_seconds) == (11_010, 10)


def test_a_layer_is_timed_without_the_client_and_the_layers_within_it(wait):
    recorder, stopwatch = stats.StatsRecorder(), costs.Stopwatch()
    for _ in range(2):
        wait(1)
        with recorder.timing("client_seconds"):
            wait(10)
        with costs.Cost(print).span():
            wait(100)
            with costs.Cost(print).span(), recorder.timing("client_seconds"):
                wait(1000)
    assert stopwatch.stop() == pytest.approx(2)
    wait(1)
    assert stopwatch.stop() == pytest.approx(2)


def test_a_stall_is_not_hidden_by_the_work_of_the_layers_within(wait):
    stopwatch = costs.Stopwatch()
    wait(2)
    wait(30, stalled=True)
    with costs.Cost(print).span():
        wait(100)
    assert stopwatch.stop() == pytest.approx(2)


def test_a_crowded_writer_is_not_scaled_down_twice(wait, monkeypatch):
    monkeypatch.setattr(pace, "share_of_a_core", lambda: 0.25)
    assert savings.as_written(StockSeconds(pace.without_stalls(40, work=10)))[0] == 10


BUSY_WORKER = """
import sys, time
while time.process_time() < 0.3:
    pass
print(flush=True)
sys.stdin.read()
"""


def test_the_work_of_a_compile_worker_that_still_lives_is_no_stall(monkeypatch):
    monkeypatch.setattr(pace, "share_of_a_core", lambda: 1.0)
    before = pace.without_stalls(1e9, work=0)
    # PyTorch's workers are the children of a child.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", BUSY_WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pool:
        pool.stdout.readline()
        assert before + 0.25 < pace.without_stalls(1e9, work=0) < 1e9


@pytest.mark.parametrize(
    ("share", "writer", "reader", "expected"),
    [
        (1, 200, 200, (40, 8)),
        (0.25, 200, 200, (10, 2)),  # a crowded writer
        (1, 800, 200, (10, 2)),  # a slow one
        (1, 400, 200, (40, 8)),  # within one CPU's own variation
        (1, 200, 800, (40, 8)),  # a claim is never raised
    ],
)
def test_a_slow_writers_time_is_scaled_to_the_reader(monkeypatch, share, writer, reader, expected):
    monkeypatch.setattr(pace, "share_of_a_core", lambda: share)
    monkeypatch.setattr(pace, "yardstick_seconds", lambda again: writer / 1e6)
    seconds, details = savings.as_written(StockSeconds(40, 8))
    written = structs.replace(manifest("graph", b""), compile_seconds=seconds, details=details)
    monkeypatch.setattr(pace, "yardstick_seconds", lambda: reader / 1e6)
    assert savings.as_read(written) == pytest.approx(expected)


def test_one_bad_moment_does_not_make_a_writer_slow_for_good(monkeypatch):
    monkeypatch.setattr(pace, "_best_yardstick", math.inf)
    monkeypatch.setattr(pace, "time_yardstick", iter([335e-6, 130e-6, 400e-6]).__next__)
    written = [savings.as_written(StockSeconds(40, 8))[1] for _ in range(3)]
    assert [it["microseconds for the yardstick"] for it in written] == [["335"], ["130"], ["130"]]
    assert pace.yardstick_seconds() == 130e-6


def test_an_entry_of_an_earlier_release_counts_as_it_was_written():
    assert savings.as_read(structs.replace(manifest("graph", b""), compile_seconds=7.0)) == (7, 0)
