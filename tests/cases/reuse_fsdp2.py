"""Runs a and b train the same compiled blocks under fully_shard; b should hit."""

import copy

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

from tests.support.report import report

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8, bias=False), torch.nn.Linear(8, 4, bias=False))
eager = copy.deepcopy(model)
for index, block in enumerate(model):
    model[index] = fully_shard(torch.compile(block), mesh=mesh)
fully_shard(model, mesh=mesh)
for module in (model, eager):
    module(torch.ones(2, 4)).backward(torch.ones(2, 4))
pairs = zip(model.parameters(), eager.parameters(), strict=True)
correct = all(torch.allclose(ours.grad.to_local(), theirs.grad) for ours, theirs in pairs)
dist.destroy_process_group()
report(correct)
