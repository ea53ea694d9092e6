"""Run a is rank 0 and run b is rank 1 of a two-rank mesh, and each takes its own shard
of a replicated DTensor. Run b must get the second half.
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
    return x.redistribute(placements=[Shard(0)]) * 2


x = DTensor.from_local(torch.arange(8.0), mesh, [Replicate()])
compiled = torch.compile(fn, fullgraph=True)
correct = torch.equal(compiled(x).to_local(), fn(x).to_local())
dist.destroy_process_group()
report(correct)
