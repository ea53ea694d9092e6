"""`aot_compile`, `standalone_compile` and bundled entries, as inference servers use them."""

from concurrent.futures import ThreadPoolExecutor

HIT = {"frame hit": 1, "aot hit": 1, "fx hit": 1}
GRAPHS = ("frame", "aot", "fx")

MODEL = """
    from torch._dynamo.utils import counters
    torch._dynamo.config.enable_aot_compile = True
    SEED, TIMES = map(int, sys.argv[1:3])
    torch.manual_seed(SEED)
    SHARED = torch.randn(4, 4)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.times = torch.nn.Parameter(torch.randn(4, 4)), TIMES

        def forward(self, x, last=None):
            for _ in range(self.times):
                x = x @ self.weight
            return x @ SHARED

    net, x = Net(), torch.randn(3, 4)
"""
ROUND_TRIP = (
    MODEL
    + """
    with torch.no_grad():
        compiled = torch.compile(net.forward, fullgraph=True, dynamic=True).aot_compile(((x,), {}))
        compiled.save_compiled_function("saved")
        longer = torch.randn(9, 4)
        right = torch.allclose(compiled(net, longer), net(longer))
        try:
            compiled(net, longer.double())
        except RuntimeError as error:
            refusal = str(error)[:25]
    sources = sorted({source.module for source in compiled.source_info().inlined_sources})
    report(right, refusal=refusal, sources=sources, traced=counters["stats"]["unique_graphs"])
"""
)
LOAD_SAVED = (
    MODEL
    + """
    with torch.no_grad(), open("saved", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file, f_globals=globals())
        report(torch.allclose(loaded(net, x), net(x)))
"""
)


def test_a_fresh_machine_traces_nothing_and_its_artifact_loads_without_the_cache(machine):
    cold = machine().run(ROUND_TRIP, 1, 2)
    assert (cold.correct, cold.report["traced"]) == (True, 1)
    host = machine(forked=False)
    fresh = host.run(ROUND_TRIP, 2, 2)
    assert (fresh.correct, fresh.report["traced"], fresh.outcomes(*GRAPHS)) == (True, 0, HIT)
    assert fresh.report["refusal"] == cold.report["refusal"] == "GuardManager check failed"
    assert fresh.report["sources"] == cold.report["sources"]
    assert host.run(LOAD_SAVED, 3, 2, COMPILE_CACHE_URL=None).correct


def test_a_changed_model_misses_and_says_why(machine):
    machine().run(ROUND_TRIP, 1, 2)
    changed = machine().run(ROUND_TRIP, 1, 3)
    assert (changed.correct, changed.reasons("frame")) == (True, ["self.times changed"])


def test_machines_that_start_together_trace_once(machine):
    hosts = [machine(forked=False) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda host: host.run(ROUND_TRIP, 1, 2), hosts))
    assert sorted((run.correct, run.report["traced"]) for run in runs) == [
        (True, 0),
        (True, 0),
        (True, 1),
    ]


def test_a_training_function_keeps_its_backward(machine):
    program = (
        MODEL
        + """
    compiled = torch.compile(net.forward, fullgraph=True).aot_compile(((x,), {}))
    compiled.save_compiled_function("saved")
    with open("saved", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file, f_globals=globals())
    calls = (compiled(net, x), loaded(net, x), net(x))
    *ours, eager = (torch.autograd.grad(y, net.weight, x)[0] for y in calls)
    report(all(torch.allclose(grad, eager, atol=1e-5) for grad in ours))
    """
    )
    assert machine().run(program, 1, 1).correct
    fresh = machine().run(program, 2, 1)
    assert (fresh.correct, fresh.outcomes(*GRAPHS)) == (True, HIT | {"fx hit": 2})


STANDALONE = """
    from torch._inductor import standalone_compile
    from torch._inductor.standalone_compile import AOTCompiledArtifact
    def function(x): return (x @ x + 1,)
    x = torch.randn(4, 4)
    gm = torch.fx.experimental.proxy_tensor.make_fx(function)(x)
    # This option is in AOTAutograd's key alone.
    with torch._functorch.config.patch(cse=sys.argv[1] == "same"):
        compiled = standalone_compile(gm, [x], dynamic_shapes="from_example_inputs", aot=True)
    loaded = AOTCompiledArtifact.deserialize(compiled.serialize())
    report(all(torch.allclose(call(x)[0], function(x)[0]) for call in (compiled, loaded)))
"""


def test_standalone_compile_hits_and_can_still_bundle(machine):
    cold, fresh = (machine().run(STANDALONE, "same") for _ in range(2))
    assert (cold.correct, cold.graphs) == (True, {"aot miss": 1, "fx miss": 1})
    assert (fresh.correct, fresh.graphs) == (True, {"aot hit": 1, "fx hit": 1})
    retraced = machine().run(STANDALONE, "other")
    assert (retraced.correct, retraced.graphs) == (True, {"aot miss": 1, "fx hit": 1})


# Like vLLM's, this backend compiles pieces, and returns an object that can save itself.
PIECEWISE = """
    import pickle
    from torch._dynamo.aot_compile import SerializableCallable
    from torch._dynamo.utils import counters
    from torch._inductor import standalone_compile
    from torch._inductor.standalone_compile import AOTCompiledArtifact
    torch._dynamo.config.enable_aot_compile = True
    SIGN, COLUMNS = map(int, sys.argv[1:])

    @torch.library.custom_op("serving::attend", mutates_args=())
    def attend(x: torch.Tensor) -> torch.Tensor:
        return x[:, :COLUMNS].clone()
    attend.register_fake(lambda x: x.new_empty(len(x), COLUMNS))

    class Pieces(SerializableCallable):
        def __init__(self, piece, sign): self.piece, self.sign = piece, sign
        def __call__(self, *args): return [self.sign * y for y in self.piece(*args)]
        @classmethod
        def serialize_compile_artifacts(cls, fn):
            return pickle.dumps((fn.piece.serialize(), fn.sign))
        @classmethod
        def deserialize_compile_artifacts(cls, data):
            piece, sign = pickle.loads(data)
            return cls(AOTCompiledArtifact.deserialize(piece), sign)

    def backend(gm, inputs):
        piece = standalone_compile(gm, inputs, dynamic_shapes="from_graph", aot=True)
        return Pieces(piece, SIGN)

    def function(x): return attend(x @ x)
    x = torch.randn(4, 4)
    compiled = torch.compile(function, fullgraph=True, backend=backend).aot_compile(((x,), {}))
    correct = torch.allclose(compiled(x), SIGN * function(x))
    report(correct, traced=counters["stats"]["unique_graphs"])
"""


def test_a_backend_that_can_save_its_result_is_not_called_on_a_hit(machine):
    cold = machine().run(PIECEWISE, 1, 2)
    assert (cold.correct, cold.outcomes("frame")) == (True, {"frame miss": 1}), cold.reasons(
        "frame"
    )
    fresh = machine().run(PIECEWISE, 1, 2)
    assert (fresh.correct, fresh.outcomes(*GRAPHS)) == (True, {"frame hit": 1})
    for changed in ((-1, 2), (1, 3)):
        run = machine().run(PIECEWISE, *changed)
        assert (run.correct, run.report["traced"]) == (True, 1)


HOISTED = """
    from torch._library.opaque_object import register_opaque_type
    from torch._opaque_base import OpaqueBase

    class Name(OpaqueBase):
        def __init__(self, text): self.text = text
        def __eq__(self, other): return self.text == other.text
        def __hash__(self): return hash(self.text)
        def __fx_repr__(self): return f"Name({self.text!r})", {"Name": Name}
    register_opaque_type(Name, typ="value", hoist=True)

    @torch.library.custom_op("serving::by_name", mutates_args=())
    def by_name(x: torch.Tensor, name: Name) -> torch.Tensor:
        return x * len(name.text)
    by_name.register_fake(lambda x, name: torch.empty_like(x))

    class Layer(torch.nn.Module):
        def forward(self, x): return by_name(x @ x, Name(self.name))

    layer, x = Layer(), torch.randn(4, 4)
    layer.name = sys.argv[1]
    report(torch.allclose(torch.compile(layer, fullgraph=True)(x), layer(x)))
"""


def test_a_hoisted_name_hits_and_its_graph_serves_other_names(machine):
    assert machine().run(HOISTED, "first").correct
    same, other = (machine().run(HOISTED, name) for name in ("first", "the second"))
    assert (same.correct, same.outcomes(*GRAPHS)) == (True, HIT), same.reasons("frame")
    assert (other.correct, other.graphs) == (True, {"aot hit": 1, "fx hit": 1})


PARAMETER = """
    import pathlib
    class Weight(torch.nn.Parameter):
        def load(self): return pathlib.Path("never read").read_bytes()
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, args, kwargs or {})
    layer, x = torch.nn.Linear(4, 4, bias=False), torch.randn(4, 4)
    layer.weight = Weight(torch.randn(4, 4), requires_grad=False)
    report(torch.allclose(torch.compile(lambda x: layer(x))(x), layer(x)))
"""


def test_a_parameter_whose_torch_function_only_passes_on_hits(machine):
    assert machine().run(PARAMETER).correct
    fresh = machine().run(PARAMETER)
    assert (fresh.correct, fresh.outcomes("frame")) == (True, {"frame hit": 1}), fresh.reasons(
        "frame"
    )
