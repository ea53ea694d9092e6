"""One piece of Python state differs between two machines, and the second must match eager."""

import json

import pytest

from tests.frames import differential
from tests.frames.states import DISTRIBUTED, STATES, STORED, TRAINING

PARTS = 2
# Later releases trace into a key function, and reach a function's globals through the function.
STORED_ON_LATER_RELEASES = (
    "local key function",
    "key that reads an attribute",
    "module that was replaced",
)


def went_well(trial, row):
    outcomes = {outcome for side in row.values() for outcome in side["outcomes"]}
    same = row["same"]["outcomes"]
    # A chain may drop what cannot be stored.
    may_be_stored = len(trial["states"]) > 1 or trial["change"] in STORED_ON_LATER_RELEASES
    return (
        all(side["right"] for side in row.values())
        # A change that eager does not feel would pass whatever the cache did.
        and (row["changed"]["eager"] != row["same"]["eager"])
        and outcomes <= {"hit", "miss", "bypass"}
        and (
            same == ["hit"] if differential.is_stored(trial) else may_be_stored or "bypass" in same
        )
    )


def check(machine, trials):
    results = zip(trials, differential.compare(machine, trials), strict=True)
    problems = [repr(result) for result in results if not went_well(*result)]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("part", range(PARTS))
def test_each_piece_of_state_is_noticed(machine, part):
    check(machine, [differential.single(name) for name in list(STATES)[part::PARTS]])


def test_optimizers_subclasses_and_attention_notice_their_state(machine):
    check(machine, [differential.single(name) for name in TRAINING])


def test_real_ranks_notice_their_state_and_do_not_wait_for_each_other(machine):
    trials = [differential.single(name) for name in DISTRIBUTED]
    first, second = differential.compare_on_ranks(lambda: machine(forked=False), trials)
    for rows, mixed in ((first, ["hit"]), (second, [])):
        problems = [repr(it) for it in zip(trials, rows, strict=True) if not went_well(*it)]
        assert not problems, "\n".join(problems)
        assert [row["mixed"]["outcomes"] for row in rows] == [mixed] * len(trials)


def test_a_change_within_a_chain_is_noticed(machine):
    check(machine, differential.drawn(seed=0, count=8))


def test_a_graph_break_that_was_mended_is_not_kept(machine):
    [row] = differential.compare(machine, [differential.single("mended graph break")])
    assert row["same"]["lookups"] > row["changed"]["lookups"] == 1


@pytest.mark.parametrize("names", [list(STORED)[::6], TRAINING], ids=["plain", "training"])
def test_verify_mode_finds_no_difference_where_there_is_none(machine, names):
    trials = json.dumps(list(filter(differential.is_stored, map(differential.single, names))))
    machine().run(differential.JOB, "first", trials)
    run = machine().run(differential.JOB, "same", trials, COMPILE_CACHE_MODE="verify")
    # Without torch.compile, flex_attention traces itself for the eager backend.
    assert set(run.reasons("frame")) <= {"the backend is not Inductor"}, run.warnings
    assert run.outcomes("frame").keys() - {"frame bypass", "frame local hit"} == {"frame hit"}
