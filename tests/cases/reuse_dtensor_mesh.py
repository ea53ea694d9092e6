"""Runs a and b redistribute a DTensor as the same rank of equal meshes; b should hit, and get a
result on its own mesh.
"""

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.support.report import report

dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
mesh = init_device_mesh("cpu", (2,))


def fn(x):
    return x.redistribute(placements=[Shard(0)]) * 2


x = DTensor.from_local(torch.arange(8.0), mesh, [Replicate()])
got, want = torch.compile(fn, fullgraph=True)(x), fn(x)
correct = torch.equal((got + want).to_local(), want.to_local() * 2)
dist.destroy_process_group()
report(correct)
