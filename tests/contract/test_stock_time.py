"""What the estimate of time saved assumes that PyTorch alone repeats on a warm disk."""

import operator

from tests.client.programs import ONE_KERNEL

WITHOUT_THE_CLIENT = {"COMPILE_CACHE_URL": None}
FORETOLD = """
    import torch.distributed as dist
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from torch.utils import checkpoint
    from compile_cache.hooks.graphs import stock_time

    foretold, anew = [], []
    of_aot_graph, of_inductor_graph = stock_time.of_aot_graph, stock_time.of_inductor_graph

    def foretell(graph, needed):
        foretold.append(graph.stock_traces_each_time)
        return of_aot_graph(graph, needed)

    def foretell_lowering(graph, inputs):
        anew[-1] = stock_time.is_keyed_anew(inputs)
        return of_inductor_graph(graph, inputs)

    stock_time.of_aot_graph, stock_time.of_inductor_graph = foretell, foretell_lowering

    def contexts():
        return checkpoint.create_selective_checkpoint_contexts([torch.ops.aten.mm.default])

    def selective(x):
        return checkpoint.checkpoint(product, x, use_reentrant=False, context_fn=contexts)

    def product(x):
        return x @ x

    def in_a_region(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    def on_the_mesh(x):
        return DTensor.from_local(x, mesh, [Replicate()]) @ spread

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    x, mesh = torch.ones(2, 2), init_device_mesh("cpu", (2,))
    counters, traced, lowered = torch._dynamo.utils.counters, [], []
    spread = DTensor.from_local(x, mesh, [Replicate()])
    hash(mesh)  # as any eager operation on a DTensor does
    cases = [(product, x), (in_a_region, x), (selective, x), (product, spread), (on_the_mesh, x)]
    for function, argument in cases:
        counters.clear()
        anew.append(False)
        torch.compile(function, fullgraph=True)(argument)
        traced.append(not counters["aot_autograd"]["autograd_cache_hit"])
        lowered.append(counters["inductor"]["fxgraph_cache_miss"])
    dist.destroy_process_group()
    report(foretold=foretold, traced=traced, anew=anew, lowered=lowered)
"""

COUNTS_REPEATS = """
    import traceback
    from compile_cache.core import savings

    callers = []

    def note_caller(seconds):
        stack = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe(1)))
        callers.append(next(it for it in stack if it not in ("timed_as_repeated", "__exit__")))

    savings.repeated_in_each_process = note_caller
"""


PROBES = """
    from torch._inductor import cpu_vec_isa

    environments = []
    sys.addaudithook(
        lambda event, call: event == "subprocess.Popen"
        and call[0] == sys.executable
        and environments.append(call[3])
    )
    report(
        cpu_vec_isa.invalid_vec_isa.check_build("int probe;"),
        timed=hasattr(getattr(cpu_vec_isa.VecISA, "_probe_load", None), "__wrapped__"),
        with_client=["COMPILE_CACHE_URL" in each for each in environments],
    )
"""


def test_a_probe_that_is_timed_loads_without_the_client(machine, own_server):
    run = machine().run(PROBES)
    assert run.correct
    assert run.report["with_client"] == [not run.report["timed"]]


def test_it_knows_which_graphs_pytorch_alone_traces_again(machine):
    host = machine()
    # Forks of one process would share its hash seed.
    variables = WITHOUT_THE_CLIENT | {"PYTHONHASHSEED": None}
    cold, warm = (host.python(host.script(FORETOLD), **variables).report for _ in range(2))
    ours = machine().run(FORETOLD).report
    assert cold["traced"] == [True] * 5
    assert warm["traced"] == ours["foretold"]
    assert warm["lowered"] == list(map(operator.and_, ours["foretold"], ours["anew"]))


def test_the_header_the_key_and_the_hash_of_torch_are_each_timed_once(machine, own_server):
    host = machine()
    program = COUNTS_REPEATS + ONE_KERNEL.replace("x * 2 + 1))", "x * 2 + 1), callers=callers)")
    run = host.python(host.script(program))  # a fork would find torch hashed already
    timed = sorted(name for name in run.report["callers"] if name != "_probe_load")
    assert timed == ["_build_code_hash", "_worker_compile_cpp", "note_pytorch_key"]


TOKENIZES = """
    from compile_cache.hooks.startup import dynamo_names

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2))
    torch.compile(lambda x: model(x), backend="eager")(torch.ones(2))
    report(
        tokenized=sorted(torch._dynamo.funcname_cache.cache),
        skipped=sorted(dynamo_names._skipped),
        is_spared=[dynamo_names.take_spared_seconds() > 0 for _ in range(2)],
    )
"""


def test_the_files_that_count_as_spared_are_those_that_pytorch_alone_tokenizes(machine, own_server):
    host = machine()
    script = host.script(TOKENIZES)
    stock, ours = host.python(script, **WITHOUT_THE_CLIENT).report, host.python(script).report
    assert len(stock["tokenized"]) >= 2
    assert (ours["tokenized"], ours["skipped"]) == ([], stock["tokenized"])
    assert (stock["is_spared"], ours["is_spared"]) == ([False, False], [True, False])
