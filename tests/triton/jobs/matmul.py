"""Has max-autotune choose among Triton templates: matmul.py GPU_INDEX first|last."""

import re
import sys
from pathlib import Path

import torch
from torch._inductor import config
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from tests.support.report import report
from tests.triton import fake_gpu

fake_gpu.plug_into_torch()
config.max_autotune_gemm = True
config.max_autotune_gemm_backends = "TRITON"
config.benchmark_epilogue_fusion = False
config.test_configs.max_mm_configs = 2
benchmarked = []


def benchmark(choices, *args, **kwargs):
    benchmarked.extend(choices)
    ranked = choices if sys.argv[2] == "first" else reversed(choices)
    return {choice: float(rank) for rank, choice in enumerate(ranked, start=1)}


AlgorithmSelectorCache.benchmark = staticmethod(benchmark)
module = fake_gpu.compile_for_gpu(
    lambda a, b: torch.mm(a, b), (64, 64), (64, 64), index=int(sys.argv[1])
)

blocks = re.findall(r"BLOCK_[MNK] : tl.constexpr = \d+", Path(module.__file__).read_text())
report(bool(blocks), benchmarked=len(benchmarked), blocks=blocks)
