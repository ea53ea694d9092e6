"""The same all-reduce runs over groups with the same members, but b created one more
group first, so the generated group name differs; b should hit.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce

from tests.support.report import report

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if sys.argv[1] == "b":
    dist.new_group([0])
group = dist.new_group([0])


def fn(x):
    return all_reduce(x, "sum", group) + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
dist.destroy_process_group()
report(correct)
