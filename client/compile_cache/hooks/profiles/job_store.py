"""Reaches the key-value store that the ranks of a distributed job share."""

import multiprocessing
import os
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist

from compile_cache.core.bundle import Files, pack, unpack
from compile_cache.core.wait_budget import WaitBudget
from compile_cache.errors import ServerTimeout
from compile_cache.profiles.attempt import RankInfo, Store, first_offered


def agree(key: str, files: Files, *, timeout: float) -> Files:
    """Returns the files that this attempt's first rank offered, or `files` if there is one rank."""
    if (found := _find_store(timeout)) is None:
        return files
    connect, rank, world_size = found
    if world_size == 1:
        return files
    node = os.environ.get("GROUP_RANK", str(rank))
    place = RankInfo(rank, world_size, node, os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    try:
        # This has its own allowance, as ranks must agree even when the server is slow for some.
        first = WaitBudget(timeout).call(
            lambda _: first_offered(connect(), place, key, pack(files))
        )
    except ServerTimeout:
        raise TimeoutError("the job's own store did not say which shape profile to use") from None
    return unpack(first)


def _find_store(timeout: float) -> tuple[Callable[[], Store], int, int] | None:
    """Returns a way to connect, this rank and the world size, or None if there is no store."""
    if not dist.is_available():
        return None
    environment = os.environ
    # torchrun's store is there before the process group is. A rank's children are not ranks.
    is_rank = multiprocessing.parent_process() is None
    if is_rank and environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        address = environment["MASTER_ADDR"], int(environment["MASTER_PORT"])
        return (
            lambda: dist.TCPStore(*address, is_master=False, timeout=timedelta(seconds=timeout)),
            int(environment["RANK"]),
            int(environment["WORLD_SIZE"]),
        )
    if dist.is_initialized() and dist.get_backend() != "fake":
        return dist.distributed_c10d._get_default_store, dist.get_rank(), dist.get_world_size()
    return None
