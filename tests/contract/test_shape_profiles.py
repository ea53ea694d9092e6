import pytest

from tests.profiles.jobs import DOUBLE, graphs, job

pytestmark = pytest.mark.without_frames

CLOSURES = """
def scaled(function):
    def wrapper(x):
        y = function(x)
        torch._dynamo.graph_break()
        return y * factor
    factor = 2
    return wrapper

varying = torch.compile(scaled(lambda x: x + 1), backend=counting)
for length in (4, 5, 6):
    assert varying(torch.ones(length)).sum() == 4 * length
"""


def test_a_profile_survives_a_move_an_edit_closures_and_graph_breaks(machine):
    first = machine().run(job(CLOSURES))
    assert graphs(first) == ["static", "static", "dynamic", "dynamic"]
    second = machine().run(job("def added():\n    pass\n" + CLOSURES))
    assert graphs(second) == ["dynamic", "dynamic"]
    assert (second.outcomes(), second.warnings) == ({"profile hit": 1}, [])


def test_what_was_learned_outlasts_a_reset_of_dynamo(machine):
    run = machine().run(job(DOUBLE + "torch.compiler.reset()\ndouble(torch.ones(2, 4))"), 4, 5)
    assert (graphs(run), run.outcomes()) == (["static", "dynamic", "dynamic"], {"profile miss": 1})


@pytest.mark.parametrize(
    ("switch", "outcomes"),
    [
        ("torch.compiler.config.force_disable_caches = True", {}),
        ("torch._dynamo.config.automatic_dynamic_local_pgo = False", {"profile bypass": 1}),
        ("torch._dynamo.config.automatic_dynamic_remote_pgo = False", {"profile bypass": 1}),
        ("torch._dynamo.config.automatic_dynamic_shapes = False", {"profile hit": 1}),
    ],
)
def test_pytorchs_switches_stop_reading_and_writing(switch, outcomes, machine):
    machine().run(job(DOUBLE), 4)
    run = machine().run(job(switch + DOUBLE), 5)
    assert (graphs(run), run.outcomes()) == (["static"], outcomes)
    assert graphs(machine().run(job(DOUBLE), 4)) == ["static"]
