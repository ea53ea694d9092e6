"""Joins a workload's ranks on gloo, under the benchmark or under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist


@contextmanager
def process_group() -> Iterator[None]:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", os.environ.get("INIT_METHOD"), rank=rank, world_size=size)
    yield
    dist.barrier()  # gloo aborts a rank whose peer leaves first
    dist.destroy_process_group()
