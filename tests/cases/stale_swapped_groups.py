"""Two ranks reduce over the pair of them. Run b creates its groups in another order, so
the name that the pair had in a now means a group of one; b must still reduce over both.
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce

from tests.support.report import report


def worker(rank, side, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    order = [(0, 1), (0,), (1,)] if side == "a" else [(0,), (1,), (0, 1)]
    pair = {members: dist.new_group(list(members)) for members in order}[0, 1]

    def fn(x):
        return all_reduce(x, "sum", pair) + 1

    x = torch.arange(8.0) + rank
    correct = torch.tensor(int(torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))))
    dist.all_reduce(correct, dist.ReduceOp.MIN)
    dist.destroy_process_group()
    if rank == 0:
        report(bool(correct))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(worker, (sys.argv[1], f"file://{folder}/store"), nprocs=2)
