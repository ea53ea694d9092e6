"""A function under allow_in_graph reads the rank, 0 in a and 1 in b; b must use its own."""

import sys

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.support.report import report

dist.init_process_group("fake", store=FakeStore(), rank="ab".index(sys.argv[1]), world_size=2)


@torch.compiler.allow_in_graph
def by_group(x):
    return x * (2 + dist.group.WORLD.rank())


@torch.compiler.allow_in_graph
def by_import(x):
    from torch.distributed import get_rank

    return x * (2 + get_rank())


x = torch.arange(8.0)
got = torch.compile(lambda x: by_group(x))(x), torch.compile(lambda x: by_import(x))(x)
report(all(torch.equal(result, by_group(x)) for result in got))
