"""COMPILE_CACHE_MODE=verify."""

import pytest

from tests.client.programs import COLD, FRESH, PRODUCT
from tests.support.machines import ROOT

VERIFY = {"COMPILE_CACHE_MODE": "verify"}

# Stores other code than was compiled.
TAMPERED = """
    from compile_cache.hooks.graph_key import constants

    check = constants.check_storable

    def tamper(compiled, gm):
        compiled.source_code = compiled.source_code.replace("extern_kernels.mm", "torch.mul")
        compiled.cache_key += "x"
        check(compiled, gm)

    constants.check_storable = tamper
"""

# The key cannot see through this indirection, which docs/keys.md lists among its blind spots.
HIDDEN_STATE = """
    torch.hidden = {"power": int(sys.argv[1])}

    @torch.compiler.allow_in_graph
    def power(x):
        return x @ x if getattr(torch, "hidden")["power"] == 2 else x @ x @ x

    x = torch.arange(4.0).view(2, 2)
    report(torch.equal(torch.compile(lambda x: power(x))(x), power(x)))
"""


@pytest.mark.parametrize(
    "case", ["reuse_renamed_locals", "reuse_autograd_function", "reuse_process_group_name"]
)
def test_a_right_entry_raises_no_alarm(machine, case):
    machine().run(ROOT / f"tests/cases/{case}.py", "a")
    run = machine().run(ROOT / f"tests/cases/{case}.py", "b", **VERIFY)
    assert (run.correct, run.warnings) == (True, [])
    assert run.graphs.keys() == FRESH.keys()
    assert run.report["stats"]["saved_seconds"] == 0
    assert "fxgraph_cache_hit" not in run.report["counters"]


def test_a_miss_is_stored_as_usual(machine):
    assert machine().run(PRODUCT, **VERIFY).graphs == COLD
    assert machine().run(PRODUCT).graphs == FRESH


def test_wrong_code_is_reported_and_quarantined(machine, own_server):
    machine().run(TAMPERED + PRODUCT)
    victim = machine()
    assert not victim.run(PRODUCT).correct

    run = machine().run(PRODUCT, **VERIFY)
    assert (run.correct, run.graphs) == (True, FRESH | {"fx mismatch": 1})
    assert len(run.warnings) == 1
    assert own_server.stats()["mismatches"] == 1

    assert victim.run(PRODUCT, COMPILE_CACHE_JOB="after").correct
    assert "quarantined" in own_server.cachectl("explain", "--job", "after").stdout


@pytest.mark.without_frames
def test_a_wrong_trace_is_reported_and_quarantined(machine, own_server):
    machine().run(HIDDEN_STATE, 2)
    run = machine().run(HIDDEN_STATE, 3, **VERIFY)
    assert (run.correct, run.graphs) == (True, {"aot hit": 1, "fx miss": 1, "aot mismatch": 1})
    for power in (2, 3):
        after = machine().run(HIDDEN_STATE, power)
        assert (after.correct, after.graphs) == (True, {"aot miss": 1, "fx hit": 1})
