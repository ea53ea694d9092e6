"""A library that cannot be keyed costs only the layers and graphs in which it runs."""

import pytest

from tests.client.programs import COLD, FRESH

# As installed: a package of its own. It reads a file, so no key can hold what it does.
LIBRARY = """
import pathlib, torch

__version__ = "1.0"

def scale():
    return int(pathlib.Path(__file__).with_name("scale.txt").read_text())
"""

ON_TRACING = """
stock_forward = torch._refs.nn.functional.softshrink

def forward(*args, **kwargs):
    return scale() and stock_forward(*args, **kwargs)

torch._refs.nn.functional.softshrink = forward
torch.ops.aten.trace.default.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(
    lambda x: x.diagonal().sum() * scale()
)
"""

ON_LOWERING = """
from torch._inductor.codegen.cpp import CppOverrides
CppOverrides.neg = staticmethod(lambda x: f"-{scale()} * {x}")
"""

JOB = """
    import shaky
    x = torch.ones(2, 2)
    touched = {"trace": lambda x: torch.trace(x), "neg": lambda x: -x[0, 0]}[sys.argv[1]]
    result = torch.compile(touched)(x).item()
    torch.compile(lambda x: x @ x)(x)
    report(result=result)
"""


@pytest.fixture
def run(machine):
    def on_a_fresh_machine(patch, operation, scale=3, edit="", **variables):
        host = machine()
        (package := host.folder / "shaky").mkdir()
        (package / "__init__.py").write_text(LIBRARY + patch)
        (package / "other.py").write_text(edit)
        (package / "scale.txt").write_text(str(scale))
        return host.run(JOB, operation, **variables)

    return on_a_fresh_machine


def in_order(run, kind):
    return [event["outcome"] for event in run.events(kind)]


def test_a_rule_for_tracing_costs_only_the_trace_that_runs_it(run):
    run(ON_TRACING, "trace")
    fresh = run(ON_TRACING, "trace")
    assert in_order(fresh, "frame") == ["bypass", "hit"]
    assert in_order(fresh, "aot") == ["miss", "store_failure", "hit"]
    assert in_order(fresh, "fx") == ["hit", "hit"]
    failure = fresh.events("aot")[1]
    assert failure["reason"].endswith(", in shaky")
    assert "COMPILE_CACHE_VOUCH_FOR=shaky" in failure["remedy"]


def test_a_patch_on_lowering_costs_only_the_graph_that_runs_it(run):
    first, second = (run(ON_LOWERING, "neg", scale) for scale in (3, 4))
    assert (first.report["result"], second.report["result"]) == (-3, -4)
    assert in_order(second, "frame") == ["bypass", "hit"]
    assert in_order(second, "fx") == ["miss", "store_failure", "hit"]


def test_a_library_that_is_vouched_for_is_keyed_by_its_files(run):
    runs = [
        run(ON_LOWERING, "neg", edit=edit, COMPILE_CACHE_VOUCH_FOR=" Shaky\n")
        for edit in ("", "", "# edited")
    ]
    assert [each.report["result"] for each in runs] == [-3] * 3
    assert runs[1].outcomes("frame") == {"frame hit": 2}, runs[1].reasons("frame")
    assert in_order(runs[2], "fx")[0] == "miss"


def test_patches_on_tracing_are_not_in_inductors_key(machine):
    program = """
        if sys.argv[1:]: torch.Tensor.extra = lambda self: open("absent")
        torch.compile(lambda x: x @ x)(torch.ones(2, 2))
        report()
    """
    runs = [machine().run(program, *args) for args in ([], ["patched"], ["patched"])]
    assert [each.graphs for each in runs] == [COLD, {"aot miss": 1, "fx hit": 1}, FRESH]
