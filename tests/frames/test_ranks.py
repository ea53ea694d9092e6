"""Frames that several ranks compile."""

from tests.support.machines import ROOT

AS_RANK = """
    import torch.distributed as dist
    import torch.distributed._functional_collectives as collectives
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=int(sys.argv[1]), world_size=64)
    mesh = dist.init_device_mesh("cpu", (64,))
    whole = DTensor.from_local(torch.arange(64.0).view(64, 1), mesh, [Replicate()])
    def summed(x): return collectives.wait_tensor(collectives.all_reduce(x @ x, "sum", GROUP))
    def own_row(x): return x.redistribute(mesh, [Shard(0)]).to_local() @ ONE
    GROUP, ONE = mesh.get_group(), torch.ones(1, 1)
    torch.compile(summed)(ONE)
    report(torch.compile(own_row)(whole).item() == dist.get_rank())
"""

MAKES_A_GROUP = """
    import torch.distributed as dist
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    from torch._dynamo import convert_frame
    trace = convert_frame.trace_frame
    convert_frame.trace_frame = lambda *a, **k: (dist.new_group([0]), trace(*a, **k))[1]
    report(torch.compile(lambda x: x @ x)(torch.ones(2, 2)).any())
"""


def test_every_kind_of_parallelism_at_once(machine):
    cold, fresh = (
        machine(forked=False).run_ranks(ROOT / "tests/frames/parallel.py", ranks=4)
        for _ in range(2)
    )
    for first, second in zip(cold, fresh, strict=True):
        assert (first.correct, second.warnings) == (True, [])
        assert second.report["losses"] == first.report["losses"]
        assert {event["outcome"] for event in second.events()} == {"hit"}, second.reasons("frame")


def test_ranks_share_a_frame_unless_the_rank_matters(machine):
    first, other, same = (machine().run(AS_RANK, rank) for rank in (0, 40, 40))
    assert (first.correct, other.correct, same.correct) == (True, True, True)
    outcomes = {event["function"]: event["outcome"] for event in other.events("frame")}
    assert (outcomes["summed"], outcomes["own_row"]) == ("hit", "miss")
    assert same.outcomes("frame") == {"frame hit": len(outcomes)}
    # A key holds a few dozen variants, too few for one from each rank.
    keys = [{it["function"]: it["key"] for it in run.events("frame")} for run in (first, same)]
    assert keys[0]["summed"] == keys[1]["summed"] and keys[0]["own_row"] != keys[1]["own_row"]


def test_a_trace_that_makes_a_group_is_not_stored(machine):
    [reason] = machine().run(MAKES_A_GROUP).reasons("frame")
    assert reason.startswith("tracing makes a process group")
