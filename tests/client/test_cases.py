"""Runs each program in tests/cases as `a`, then as `b` on another machine.

In a stale_ case b means something else, and must be right. In a reuse_ case it means the same,
and must hit.
"""

import pytest

from tests.client.programs import needs_lazy_backward
from tests.support.machines import NO_SERVER, ROOT, WITHOUT_FRAMES

CASES = ROOT / "tests/cases"
LAZY_BACKWARD = ("reuse_backward_never_runs", "reuse_compiled_autograd", "stale_retained_graph")
# In b, these frames have other names in their code, or for their process groups.
RETRACED = (
    "process_group_name",
    "renamed_arguments",
    "renamed_dynamic_arguments",
    "renamed_locals",
)


def cases(prefix):
    params = [
        pytest.param(path, id=path.stem, marks=[needs_lazy_backward] * (path.stem in LAZY_BACKWARD))
        for path in sorted(CASES.glob(f"{prefix}_*.py"))
    ]
    return pytest.mark.parametrize("case", params)


def assert_no_faults(run):
    assert run.correct
    assert run.graphs
    assert not [event for event in run.events() if event["outcome"] in ("error", "timeout")]
    assert run.warnings == []


@cases("stale")
def test_a_changed_meaning_gives_a_right_result(case, machine):
    first = machine()
    # A frame that misses asks the layers below, so each of them gets its chance to be wrong.
    assert_no_faults(first.run(case, "a"))
    assert_no_faults(machine().run(case, "b"))
    # Without the server, so that only a's own copies are on offer.
    assert first.run(case, "b", COMPILE_CACHE_URL=NO_SERVER).correct


@cases("reuse")
def test_the_same_meaning_hits(case, machine):
    assert_no_faults(machine().run(case, "a"))
    second = machine().run(case, "b", **WITHOUT_FRAMES)
    assert_no_faults(second)
    assert second.graphs.keys() >= {"aot hit", "fx hit"}, second.reasons("aot")
    assert {event["outcome"] for event in second.events()} == {"hit"}
    assert not [name for name in second.report["counters"] if name.endswith(("_miss", "_bypass"))]
    third = machine().run(case, "b")
    assert_no_faults(third)
    assert third.graphs == second.graphs
    name = case.stem.removeprefix("reuse_")
    expected = "miss" if name in RETRACED else "hit"
    assert f"frame {expected}" in third.outcomes("frame"), third.reasons("frame")
    # Torch 2.16 pins the generator in one of DDP's own context managers, a frame with no graph.
    traced = set(third.reasons("frame")) - {"it depends on a builtins.generator"}
    assert expected != "hit" or ("frame miss" not in third.outcomes("frame") and not traced)
