from tests.support.machines import NO_SERVER

EXTRACT = """
    from compile_cache import lazy
    graph = lazy.extract(lambda x: x * float(sys.argv[1]), torch.ones(2))
    report(graph(torch.ones(2))[0] == float(sys.argv[1]), hash=graph.hash)
"""
LOAD = """
    from compile_cache import lazy
    exec(sys.argv[2] if sys.argv[2:] else "")
    graph = lazy.load(sys.argv[1])
    report(result=graph and graph(torch.ones(2))[0].item())
"""


def test_graphs_that_differ_in_a_constant_are_kept_apart(machine):
    hashes = [machine().run(EXTRACT, factor).report["hash"] for factor in (2.5, 3.5)]
    assert [machine().run(LOAD, f" {h.upper()}\n").report["result"] for h in hashes] == [2.5, 3.5]


def test_a_graph_that_cannot_be_had_is_none(machine):
    stored = machine().run(EXTRACT, 4.5).report["hash"]
    runs = [
        machine().run(LOAD, "no such hash"),
        machine().run(LOAD, stored, "torch.__version__ = '2.99.0'"),
        machine().run(LOAD, stored, "torch.compiler.config.force_disable_caches = True"),
        machine().run(LOAD, stored, COMPILE_CACHE_URL=NO_SERVER),
        machine().run(LOAD, stored, COMPILE_CACHE_MODE="off"),
    ]
    assert [run.report["result"] for run in runs] == [None] * 5
    outcomes = ["miss", "miss", "bypass", "error"]
    assert [run.outcomes() for run in runs] == [*({f"lazy {o}": 1} for o in outcomes), {}]


def test_extracting_needs_no_server(machine):
    assert machine().run(EXTRACT, 2, COMPILE_CACHE_URL=NO_SERVER).correct


def test_replays_match_eager(machine):
    program = """
        from compile_cache import lazy

        def update_both(a, b):
            b.mul_(a)
            a.add_(1)
            return b

        # Over two features, a layer norm divides by next to nothing and magnifies rounding.
        model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.LayerNorm(16))
        names = list(model.state_dict())

        def module(x, *weights):
            return torch.func.functional_call(model, dict(zip(names, weights)), (x,))

        a, b = torch.randn(2, 2), torch.randn(2, 2)
        for function, *inputs in [
            (update_both, a, b),
            (lambda a, unused: (a, a, a.t()), a, b),
            (lambda a: (a.mul_(2), ())[1], a),
            (lambda a: a.masked_fill(a > 0, float("-inf")).sum().half() * 0.5, a),
            (lambda n: n + 1, torch.tensor(0, dtype=torch.int32)),
            (lambda n: n * 2.5, torch.arange(3)),
            (module, a, *model.state_dict().values()),
        ]:
            graph = lazy.extract(function, *inputs)
            ours, eager = ([x + 3 for x in inputs] for _ in range(2))
            torch.testing.assert_close(graph(*ours), function(*eager))
            torch.testing.assert_close(ours, eager)
        report()
    """
    assert machine().run(program).correct


def test_inputs_that_do_not_fit_are_refused(machine):
    program = """
        from compile_cache import lazy
        x = torch.ones(2)
        graph = lazy.extract(lambda a, b: a.add_(b), x, x + 1)
        refusals = []
        tracked = torch.ones(2, requires_grad=True)
        for inputs in [(x,), (x, 1), (x, x.double()), (x, torch.ones(3)), (x, x[:]), (x, tracked)]:
            try:
                graph(*inputs)
            except (TypeError, ValueError) as error:
                refusals.append(str(error))
        report(x.tolist() == [1, 1], refusals=refusals)
    """
    run = machine().run(program)
    assert run.correct
    assert run.report["refusals"] == [
        "the graph takes 2 inputs, not 1",
        "input 1 must be a dense tensor on the CPU",
        "input 1 is float64[2], but the graph is for float32[2]",
        "input 1 is float32[3], but the graph is for float32[2]",
        "input 0 is updated in place, but shares another's storage",
        "input 1 requires grad, but a replay records none; use torch.no_grad()",
    ]
