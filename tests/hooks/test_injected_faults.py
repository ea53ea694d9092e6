"""Faults in the real hooks, in real compiles."""

import pytest

from compile_cache.hooks import registry
from tests.support.machines import ROOT


@pytest.mark.parametrize("when", ["before", "after"])
def test_each_wrapper_of_a_training_step_can_fail(machine, when):
    run = machine().run(ROOT / "tests/hooks/injecting_job.py", when)
    assert (run.correct, run.report["at_last"]) == (True, ["fx", "fx", "aot", "frame"])
    trials = run.report["trials"]
    assert {trial["hook"].rpartition(".")[2] for trial in trials} >= {
        *("frame_cache", "watch_reads", "watch_calls", "watch_output", "candidates"),
        *("aot_cache", "aot_compile", "fx_cache", "fx_compile", "ddp_buckets", "light_loading"),
    }

    def is_sound(trial):
        off = registry.layers_needing(trial["hook"])
        spoiled = () if registry.is_shortcut(trial["hook"]) else ("frame", *off)
        return set(trial["served or stored afterwards"]).isdisjoint(spoiled)

    assert [trial for trial in trials if trial["correct"] is not True] == []
    # One watcher's fault may trip another, which is counted too.
    assert [trial for trial in trials if trial["counted"].count(trial["hook"]) != 1] == []
    assert [trial for trial in trials if not is_sound(trial)] == []
    [warning] = run.warnings
    assert "failed with RuntimeError('injected')" in warning
