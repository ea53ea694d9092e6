"""Trains with FSDP2, tensor, sequence and loss parallelism and checkpointing, on four ranks."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, parallel

from tests.support.report import report

WIDTH, VOCABULARY = 8, 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 16, bias=False), nn.Linear(16, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(mesh, compile):
    torch.manual_seed(0)
    blocks, head = [Block(), Block()], nn.Linear(WIDTH, VOCABULARY, bias=False)
    for number, block in enumerate(blocks):
        plan = {
            "norm": parallel.SequenceParallel(),
            "up": parallel.ColwiseParallel(input_layouts=Shard(1)),
            "down": parallel.RowwiseParallel(output_layouts=Shard(1)),
        }
        block = checkpoint_wrapper(parallel.parallelize_module(block, mesh["tp"], plan))
        blocks[number] = fully_shard(compile(block), mesh=mesh["dp"])
    to_shards = parallel.ColwiseParallel(input_layouts=Shard(1), use_local_output=False)
    model = nn.Sequential(*blocks, parallel.parallelize_module(head, mesh["tp"], to_shards))
    fully_shard(model, mesh=mesh["dp"])
    optimizer = torch.optim.SGD(model.parameters(), lr=torch.tensor(0.1))
    step, criterion, losses = compile(optimizer.step), compile(loss_of), []
    for _ in range(2):
        x = torch.randn(2, 2, WIDTH) + dist.get_rank()
        with parallel.loss_parallel():
            loss = criterion(model(x), torch.arange(8).view(2, 4))
            loss.backward()
        step()
        optimizer.zero_grad()
        losses.append(loss.redistribute(placements=[Replicate()]).to_local().item())
    return losses


dist.init_process_group("gloo")
grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
ours, eager = train(grid, torch.compile), train(grid, lambda function: function)
report(torch.allclose(torch.tensor(ours), torch.tensor(eager), atol=1e-4), losses=ours)
dist.barrier()
dist.destroy_process_group()
