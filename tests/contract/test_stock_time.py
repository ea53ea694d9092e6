"""What the estimate of time saved assumes that PyTorch alone repeats on a warm disk."""

from tests.client.programs import ONE_KERNEL

WITHOUT_THE_CLIENT = {"COMPILE_CACHE_URL": None}
FORETOLD = """
    import torch.distributed as dist
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from compile_cache.hooks.graphs import stock_time

    try_load, foretold = AOTAutogradCache.try_load, []

    def foretell(module, inputs, *args, **kwargs):
        foretold.append(stock_time.traces_each_time(module, inputs))
        return try_load(module, inputs, *args, **kwargs)

    AOTAutogradCache.try_load = foretell

    def product(x):
        return x @ x

    def in_a_region(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    x, mesh = torch.ones(2, 2), init_device_mesh("cpu", (2,))
    counters, traced = torch._dynamo.utils.counters["aot_autograd"], []
    spread = DTensor.from_local(x, mesh, [Replicate()])
    for function, argument in [(product, x), (in_a_region, x), (product, spread)]:
        counters.clear()
        torch.compile(function, fullgraph=True)(argument)
        traced.append(not counters["autograd_cache_hit"])
    dist.destroy_process_group()
    report(foretold=foretold, traced=traced)
"""

COUNTS_REPEATS = """
    from compile_cache.core import savings

    callers = []
    savings.repeated_in_each_process = lambda _: callers.append(sys._getframe(1).f_code.co_name)
"""


def test_it_knows_which_graphs_pytorch_alone_traces_again(machine):
    host = machine()
    cold, warm = (host.run(FORETOLD, **WITHOUT_THE_CLIENT).report for _ in range(2))
    assert cold["traced"] == [True] * 3
    assert warm["traced"] == cold["foretold"]


def test_the_header_is_timed_once_though_kernels_are_built_in_the_same_way(machine, own_server):
    run = machine().run(
        COUNTS_REPEATS + ONE_KERNEL.replace("x * 2 + 1))", "x * 2 + 1), callers=callers)")
    )
    assert run.report["callers"].count("_worker_compile_cpp") == 1
