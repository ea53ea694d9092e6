"""Runs a and b train the same model under DDP with several buckets; b should hit on each."""

import copy
import itertools

import torch
import torch.distributed as dist

from tests.support.report import report


class Model(torch.nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
widths = (600, 520, 540, 560)
model = Model(*(torch.nn.Linear(*pair, bias=False) for pair in itertools.pairwise(widths)))
eager = copy.deepcopy(model)
compiled = torch.compile(torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
x = torch.ones(2, 600)
for module in (compiled, eager):
    module(x).backward(torch.ones(2, 560))
pairs = zip(model.parameters(), eager.parameters(), strict=True)
correct = all(torch.allclose(ours.grad, theirs.grad, atol=1e-5) for ours, theirs in pairs)
dist.destroy_process_group()
report(correct and torch._dynamo.utils.counters["aot_autograd"]["total"] > 1)
