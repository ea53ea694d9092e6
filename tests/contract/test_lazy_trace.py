PROGRAM = """
    from compile_cache import lazy

    def step(weight, x, rate):
        y = torch.nn.functional.gelu(x @ weight) * 2.5
        weight[0].sub_(y.sum(0) * rate)
        return y, y.sum() * 0.1

    def inputs(seed, rate):
        torch.manual_seed(seed)
        return torch.randn(3, 3), torch.randn(2, 3), torch.tensor(rate)

    graph = lazy.load(sys.argv[1]) if sys.argv[1:] else lazy.extract(step, *inputs(0, 1.0))
    ours, eager = inputs(1, 0.25), inputs(1, 0.25)
    for _ in range(3):
        torch.testing.assert_close(graph(*ours), step(*eager))
        torch.testing.assert_close(ours, eager)
    report(hash=graph.hash, traced=bool(torch._C._lazy._counter_names()))
"""


def test_another_machine_replays_a_graph_without_tracing(machine):
    first = machine().run(PROGRAM)
    assert (first.report["traced"], first.outcomes(), first.warnings) == (True, {}, [])
    second = machine().run(PROGRAM, first.report["hash"])
    assert (second.report["traced"], second.outcomes()) == (False, {"lazy hit": 1})
    assert machine().run(PROGRAM).report["hash"] == first.report["hash"]


def test_what_a_replay_would_get_wrong_is_refused(machine):
    program = """
        import torch._lazy
        from compile_cache import lazy

        weight = torch.ones(2, 2)
        functions = {
            "eagerly": lambda x: x.cummax(0)[0],
            "values (item)": lambda x: x * x.sum().item(),
            "values (tolist)": lambda x: x * x.tolist()[0][0],
            "values (cpu)": lambda x: x * x.sum().cpu().to(x.device),
            "early": lambda x: (y := x.sum(), torch._lazy.mark_step(wait=True))[0] + x,
            "not one of its inputs": lambda x: x + weight.to(x.device),
            "shape or strides": lambda x: x.unsqueeze_(0),
            "must return": lambda x: {"y": x + 1},
        }
        refusals = {}
        for words, function in [*functions.items(), ("a branch", lambda x: x if x.sum() else -x)]:
            try:
                lazy.extract(function, torch.ones(2, 2))
            except lazy.UnsupportedGraph as error:
                refusals[words] = str(error)
        report(refusals=refusals)
    """
    refusals = machine().run(program).report["refusals"]
    assert len(refusals) == 9, refusals
    assert "aten::" in refusals.pop("a branch")
    assert {words: text for words, text in refusals.items() if words not in text} == {}
