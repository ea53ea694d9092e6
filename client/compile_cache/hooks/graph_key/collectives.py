"""Handles the options under which a compile talks to other ranks, or bakes in its own rank."""

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks.graph_key import process_groups
from compile_cache.keys.ownership import attribute_at
from compile_cache.protocol.parts import Parts

# A rank that hits skips these collectives, so a rank that misses would wait in them for ever.
_SYNCHRONISING = (
    "_functorch.config._sync_decision_cross_ranks",
    "_functorch.config._sync_cache_decision_cross_ranks",
    "_inductor.config.distributed_max_autotune_gemm",
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config_comms.runtime_estimations_align_across_all_distributed_ranks",
)
# This is on by default in torch 2.12, and acts only with one of the options below.
_SPMD_CHECK = "_inductor.config.aten_distributed_optimizations.spmd_check"
_CHECKED_FOR_SPMD = (
    "_inductor.config.aten_distributed_optimizations.enable_overlap_scheduling",
    "_inductor.config.reorder_for_compute_comm_overlap",
)
_RANK_SPECIFIC = (
    "_inductor.config.bucket_all_gathers_fx",
    "_inductor.config.aten_distributed_optimizations.collective_bucketing",
    "_inductor.config.aten_distributed_optimizations.allow_comms_decompositions",
    "_inductor.config._micro_pipeline_tp",
)


def _is_on(path: str) -> bool:
    return attribute_at(torch, path) not in (None, False, "none")


def check_ranks_are_independent() -> None:
    if process_groups.rank_and_world_size()[1] == 1:
        return
    for path in (*_SYNCHRONISING, *[_SPMD_CHECK] * any(map(_is_on, _CHECKED_FOR_SPMD))):
        if _is_on(path):
            raise Bypass(
                f"torch.{path} makes ranks compile in step, which a mix of hits and misses hangs",
                "Turn it off to cache graphs. Their kernels are still reused.",
            )


def rank_parts(groups: list[str]) -> Parts:
    if groups and any(map(_is_on, _RANK_SPECIFIC)):
        ranks = [process_groups.resolve(name).rank() for name in groups]
        return {"this rank's place in its process groups": str(ranks)}
    return {}
