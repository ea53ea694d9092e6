"""Runs trials on three machines: one that stores, one in the same state, one in another."""

import json
import random
import sys
from importlib.metadata import version

from packaging.version import Version

from tests.frames.states import DISTRIBUTED, STATES, STORED, TRAINING
from tests.support.machines import ROOT

JOB = ROOT / "tests/frames/trials.py"
FORMS = ("plain", "break", "train", "dynamic")
SIDES = ("first", "same", "changed")
# These change what every other state's function does, or draw from one shared generator.
_SOLITARY = ("answer from torch", "seeded random", "graph break in a context")


def single(name):
    return {"states": [name], "form": "plain", "change": name}


def drawn(seed, count):
    """Chains of three states, of which one is changed."""
    generator = random.Random(seed)
    names = sorted(STATES.keys() - set(_SOLITARY))
    chains = [generator.sample(names, 3) for _ in range(count)]
    return [
        {"states": chain, "form": generator.choice(FORMS), "change": generator.choice(chain)}
        for chain in chains
    ]


def compare(new_machine, trials):
    """For each trial, its result on each side."""
    runs = [new_machine().run(JOB, side, json.dumps(trials)) for side in SIDES]
    columns = [run.report["results"] for run in runs]
    return [dict(zip(SIDES, row, strict=True)) for row in zip(*columns, strict=True)]


def compare_on_ranks(new_machine, trials):
    """For each rank, the same as `compare`. On one more side, only rank 0 can hit."""
    jobs = {side: new_machine().run_ranks(JOB, side, json.dumps(trials)) for side in SIDES}
    jobs["mixed"] = new_machine().run_ranks(JOB, "same", json.dumps(trials), RANK_WITHOUT_CACHE=1)
    return [
        [
            {side: ranks[rank].report["results"][row] for side, ranks in jobs.items()}
            for row in range(len(trials))
        ]
        for rank in range(2)
    ]


def is_stored(trial):
    # From Python 3.14, annotations are made by code that has no path.
    traced = {"annotations"} if sys.version_info >= (3, 14) else set()
    if Version(version("torch")).release < (2, 13):
        traced |= {"callback of a pattern"}
    return (STORED | TRAINING | DISTRIBUTED).keys() - traced >= set(trial["states"])
