"""Runs a and b train the same tensor-parallel model, on a mesh that each process builds; b should
hit.
"""

import torch
import torch.distributed as dist
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from tests.support.report import report

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8, bias=False), torch.nn.Linear(8, 4, bias=False))
parallelize_module(
    model, init_device_mesh("cpu", (1,)), {"0": ColwiseParallel(), "1": RowwiseParallel()}
)


def run(module):
    model.zero_grad()
    module(torch.ones(2, 4)).backward(torch.ones(2, 4))
    return torch.cat([parameter.grad.to_local().flatten() for parameter in model.parameters()])


correct = torch.allclose(run(torch.compile(model, fullgraph=True)), run(model))
dist.destroy_process_group()
report(correct)
