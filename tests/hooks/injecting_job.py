"""Makes each wrapper that a training step reaches fail in turn, on a miss and on a hit."""

import gc
import sys
import uuid

import torch

import compile_cache
from compile_cache.core.lookup import Lookup
from compile_cache.hooks import boundary, registry
from tests.support.report import report

HOOKED = boundary.contained("", print, print).__code__
OPTIONS = {"power": 2}
# What happened in the present step, in order.
history = []


def model(x):
    return x @ x if OPTIONS.get("power") and hasattr(torch, "mm") else x


def step(tag):
    """Whether the result and its gradient are right."""
    history.clear()
    torch.compiler.reset()
    torch.compiler.config.cache_key_tag = tag
    results = []
    for function in (torch.compile(model), model):
        x = torch.arange(4.0).view(2, 2).requires_grad_()
        (out := function(x)).backward(torch.ones(2, 2))
        results.append(torch.cat([out, x.grad]))
    return torch.equal(*results)


def note(method):
    def noted(lookup, *args, **kwargs):
        result = method(lookup, *args, **kwargs)
        history.append(lookup.kind)
        return result

    return noted


def as_the_clients(function):
    """A frame is not stored if the user's code runs while it is traced."""
    home = globals() | {"__name__": "compile_cache.injected"}
    copy = type(function)(function.__code__, home, closure=function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def seams():
    """Each one's hook, and the cell that holds its wrapper."""
    for function in gc.get_objects():
        if type(function) is type(step) and function.__code__ is HOOKED:
            cells = dict(zip(HOOKED.co_freevars, function.__closure__, strict=True))
            yield cells["hook"].cell_contents, cells["wrapper"]


def reached(tag):
    seen, cells = {}, [(hook, cell, cell.cell_contents) for hook, cell in seams()]
    for hook, cell, wrapper in cells:

        def watch(*args, _seam=(hook, cell, wrapper), **kwargs):
            seen.setdefault(_seam[2], []).append(_seam[:2])
            return _seam[2](*args, **kwargs)

        cell.cell_contents = as_the_clients(watch)
    assert step(tag)
    for _, cell, wrapper in cells:
        cell.cell_contents = wrapper
    return [calls[0] for calls in seen.values()]


def trial(hook, cell, tag):
    wrapper, broken = cell.cell_contents, dict(registry.broken)

    def faulty(*args, **kwargs):
        if sys.argv[1] == "after":
            wrapper(*args, **kwargs)
        history.append("fault")
        raise RuntimeError("injected")

    cell.cell_contents = as_the_clients(faulty)
    before = len(compile_cache.stats().events)
    try:
        correct = step(tag)
    except Exception as error:
        correct = repr(error)
    cell.cell_contents = wrapper
    registry.broken = broken
    events = compile_cache.stats().events[before:]
    return {
        "hook": hook,
        "wrapper": getattr(wrapper, "__name__", ""),
        "correct": correct,
        "counted": [event.function for event in events if event.kind == "hook"],
        "served or stored afterwards": history[history.index("fault") :][1:],
    }


Lookup.store, Lookup.hit = note(Lookup.store), note(Lookup.hit)
assert step(uuid.uuid4().hex)  # what runs once in a process is not tried
stored = uuid.uuid4().hex
on_a_miss, on_a_hit = reached(stored), reached(stored)
assert history[-1] == "frame"
trials = [trial(*seam, uuid.uuid4().hex) for seam in on_a_miss]
trials += [trial(*seam, stored) for seam in on_a_hit]
report(step(stored), trials=trials, at_last=history)
