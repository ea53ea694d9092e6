"""Run a is rank 0 and run b is rank 1 of a two-rank mesh; the graph takes a plain
tensor and shards it through DTensor. Run b must get the second half.
"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.support.report import report

RANK = 0 if sys.argv[1] == "a" else 1
dist.init_process_group("fake", store=FakeStore(), rank=RANK, world_size=2)
mesh = init_device_mesh("cpu", (2,))


def fn(x):
    whole = DTensor.from_local(x, mesh, [Replicate()])
    return whole.redistribute(placements=[Shard(0)]).to_local() * 2


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
dist.destroy_process_group()
report(correct)
