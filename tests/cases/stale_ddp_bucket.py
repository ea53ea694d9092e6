"""One of DDP's buckets differs between a and b, so that b mixes hits with misses; b must get the
right gradients.
"""

import copy
import sys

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
first = 600 if sys.argv[1] == "a" else 580
model = Model(
    torch.nn.Linear(first, 520, bias=False),
    torch.nn.Tanh(),
    torch.nn.Linear(520, 540, bias=False),
    torch.nn.Linear(540, 560, bias=False),
)
eager = copy.deepcopy(model)
compiled = torch.compile(torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
for module in (compiled, eager):
    module(torch.ones(2, first)).backward(torch.ones(2, 560))
pairs = zip(model.parameters(), eager.parameters(), strict=True)
correct = all(torch.allclose(ours.grad, theirs.grad, atol=1e-5) for ours, theirs in pairs)
dist.destroy_process_group()
report(correct and torch._dynamo.utils.counters["aot_autograd"]["total"] > 1)
