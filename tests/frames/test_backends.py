"""Frames under guard filters, bytecode hooks, and backends of the program's own."""

import pytest

FILTERED = """
    from torch._dynamo.utils import counters
    def shifted(x, options): return x @ x * options["scale"]
    def keep(guards): return ["options" not in guard.name for guard in guards]
    options = {"guard_filter_fn": keep} if sys.argv[1] == "filter" else {}
    compiled, x = torch.compile(shifted, options=options), torch.ones(2, 2)
    scales = [int(compiled(x, {"scale": int(scale)})[0, 0]) // 2 for scale in sys.argv[2:]]
    report(scales=scales, traced=counters["stats"]["unique_graphs"])
"""


def test_a_filter_drops_guards_after_a_hit_but_hides_nothing_from_the_lookup(machine):
    def run(*args):
        done = machine().run(FILTERED, *args).report
        return done["scales"], done["traced"]

    assert run("filter", 2) == ([2], 1)
    assert run("filter", 2, 3) == ([2, 2], 0)
    assert run("filter", 5) == ([5], 1)
    assert run("keep all", 2, 3) == ([2, 3], 1)


HOOKED = """
    seen = []
    def hook(old, new):
        frame = sys._getframe()  # as vLLM's hook does
        wanted = "_compile", "convert_frame.py"
        while (frame.f_code.co_name, frame.f_code.co_filename[-16:]) != wanted:
            frame = frame.f_back
        seen.append([old.co_name, list(frame.f_locals["frame"].f_locals)])
        constants = (sys.argv[1] if it == "plain" else it for it in new.co_consts)
        return new.replace(co_consts=tuple(constants))
    torch._dynamo.convert_frame.register_bytecode_hook(hook)
    def square(x): return x @ x, "plain"
    report(label=torch.compile(square)(torch.ones(2, 2))[1], seen=seen)
"""


def test_bytecode_hooks_run_on_a_hit_and_their_changes_are_not_stored(machine):
    for label, outcome in (("first", "frame miss"), ("second", "frame hit")):
        run = machine().run(HOOKED, label)
        assert (run.report["label"], run.report["seen"]) == (label, [["square", ["x"]]])
        assert run.outcomes("frame") == {outcome: 1}


BACKEND = """
    from torch._inductor.compile_fx import compile_fx
    STATE, calls = int(sys.argv[1]), [0]

    def scale_output(gm, factor):
        output = gm.graph.output_node()
        with gm.graph.inserting_before(output):
            output.args = ((gm.graph.call_function(torch.mul, (output.args[0][0], factor)),),)
        gm.recompile()
        return gm

    def backend(gm, inputs):
        {}

    x = torch.full((2, 2), float(STATE), requires_grad=True)
    y = torch.compile(lambda x: x @ x, backend=backend)(x)
    y.sum().backward(retain_graph=True)
    report(factor=float(y.detach()[0, 0] / (x @ x).detach()[0, 0]), calls=calls)
"""


def test_a_backend_that_wraps_inductor_hits_until_what_it_reads_changes(machine):
    program = BACKEND.format(
        "return compile_fx(scale_output(gm, STATE), inputs, config_patches={'dce': True})"
    )
    runs = [machine().run(program, state) for state in (2, 2, 3)]
    assert [(run.report["factor"], run.outcomes("frame")) for run in runs] == [
        (2, {"frame miss": 1}),
        (2, {"frame hit": 1}),
        (3, {"frame miss": 1}),
    ], runs[0].reasons("frame")


REFUSED = {
    "return compile_fx(scale_output(gm, inputs[0].max().item()), inputs)": "uses `max` of an",
    "calls[0] += 1; return compile_fx(scale_output(gm, STATE), inputs)": "changes the program's",
    "torch._inductor.config.dce = True;return compile_fx(scale_output(gm, STATE), inputs)": "chang",
    "inner = compile_fx(gm, inputs); return lambda x: [inner(x)[0] * STATE]": "something other",
    "return scale_output(gm, STATE).forward": "something other than what Inductor compiled",
}


@pytest.mark.parametrize("body", REFUSED, ids=range(len(REFUSED)))
def test_a_backend_that_a_hit_could_not_stand_in_for_is_called(machine, body):
    for state in (2, 3):
        run = machine().run(BACKEND.format(body), state)
        [reason] = run.reasons("frame")
        assert (run.report["factor"], run.outcomes("frame")) == (state, {"frame bypass": 1})
        assert REFUSED[body] in reason
