"""A job that compiles functions of chosen states, and compares each with eager.

    trials.py first|same|changed TRIALS

TRIALS is JSON: for each, the states that it chains, how, and which of them `changed` changes.
"""

import copy
import json
import os
import sys
import warnings
from contextlib import contextmanager

import torch

import compile_cache
from tests.frames import states
from tests.support.report import report


def chained(functions, form):
    if len(functions) == 1:
        return functions[0]

    def chain(x):
        for function in functions:
            result = function(x)
            x = result[0] if isinstance(result, tuple) else result
        return x

    def with_break(x):
        x = chain(x)
        torch._dynamo.graph_break()
        return x + 1

    return with_break if form == "break" else chain


@contextmanager
def built(trial, side):
    values = [3 if side == "changed" and n == trial["change"] else 2 for n in trial["states"]]
    modules = [states.build(*pair) for pair in zip(trial["states"], values, strict=True)]
    try:
        yield modules
    finally:
        for module in reversed(modules):
            for call in reversed(module.undo):
                call()


def outcome(trial, side, compile_it):
    """Built anew for each run, as some states change when they are used."""
    with built(trial, side) as modules:
        function = compile_it(chained([module.f for module in modules], trial["form"]))
        x = torch.arange(8, dtype=torch.float32).requires_grad_(trial["form"] == "train")
        result = function(x)
        tensor, *rest = result if isinstance(result, tuple) else (result,)
        if x.requires_grad and tensor.requires_grad:
            tensor.sum().backward()
        effects = [module.effects() for module in modules if hasattr(module, "effects")]
        return (tensor.detach(), x.grad), copy.deepcopy((rest, effects))


def forget_modules():
    """Trials make modules anew under one name, and Dynamo would keep to the first."""
    torch._dynamo.symbolic_convert._import_module.cache_clear()
    for name in [name for name in globals() if name.startswith("__import_state_")]:
        del globals()[name]


def run(trial, side):
    torch._dynamo.reset()
    forget_modules()
    before = len(compile_cache.stats().events)
    dynamic = True if trial["form"] == "dynamic" else None
    ours = outcome(trial, side, lambda function: torch.compile(function, dynamic=dynamic))
    frames = [event for event in compile_cache.stats().events[before:] if event.kind == "frame"]
    eager = outcome(trial, side, lambda function: function)
    try:
        torch.testing.assert_close(ours[0], eager[0])
        is_right = ours[1] == eager[1]
    except AssertionError:
        is_right = False
    return {
        "right": is_right,
        "eager": repr(eager),
        "outcomes": sorted({event.outcome for event in frames}),
        "lookups": len(frames),
        "reasons": [event.reason for event in frames if event.reason],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if os.environ.get("RANK", "") == os.environ.get("RANK_WITHOUT_CACHE"):
        compile_cache.enable(os.environ["COMPILE_CACHE_URL"], mode="off")
    report(results=[run(trial, sys.argv[1]) for trial in json.loads(sys.argv[2])])
