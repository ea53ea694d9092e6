"""Changes one thing at a time in generated programs, between two machines.

A change of meaning must give the right result, and a change that keeps it must hit.
"""

import json
import random

from tests.client import generated

SEED = 20260101
RUNNER = """
    import json
    from pathlib import Path

    import compile_cache

    results = []
    for index, source in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        torch.compiler.reset()
        torch.compiler.config.cache_key_tag = f"{sys.argv[2]} {index}"
        before = len(compile_cache.stats().events)
        scope = {"__name__": "__main__"}
        exec(compile(source, f"{sys.argv[1]}.{index}", "exec"), scope)
        events = compile_cache.stats().events[before:]
        outcomes = sorted({event.outcome for event in events if event.kind in ("aot", "fx")})
        results.append({"got": scope["got"], "want": scope["want"], "outcomes": outcomes})
    report(results=results)
"""


def run_all(machine, programs):
    host = machine()
    path = host.folder / "programs.json"
    sources = [generated.source(program, index) for index, program in enumerate(programs)]
    path.write_text(json.dumps(sources))
    return host.run(RUNNER, path, machine.job).report["results"]


def test_one_change_at_a_time(machine):
    dice = random.Random(SEED)
    changes = [*generated.CHANGES_OF_MEANING, *generated.CHANGES_OF_FORM] * 2
    programs = [generated.draw(dice, change) for change in changes]
    changed = [generated.apply(*pair) for pair in zip(programs, changes, strict=True)]

    runs = zip(changes, changed, run_all(machine, programs), run_all(machine, changed), strict=True)
    for change, program, before, after in runs:
        assert before["got"] == before["want"], program
        assert after["got"] == after["want"], (change, program)
        if change in generated.CHANGES_OF_FORM:
            assert after["outcomes"] == ["hit"], (change, program)
        else:
            assert after["want"] != before["want"], (change, program)
