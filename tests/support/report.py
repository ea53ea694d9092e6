"""How a test's job tells what it computed and what its lookups came to."""

import json
import sys

import msgspec

import compile_cache


def report(correct=True, **values):
    stats = compile_cache.stats()
    counters = {}
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        counters = {**dynamo.counters["aot_autograd"], **dynamo.counters["inductor"]}
    line = {
        "correct": bool(correct),
        "events": [msgspec.structs.asdict(event) for event in stats.events],
        "stats": {name: value for name, value in vars(stats).items() if name != "events"},
        "counters": counters,
        **values,
    }
    print(json.dumps(line), flush=True)
