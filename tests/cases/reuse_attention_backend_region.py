"""Runs a and b compile the same sdpa_kernel region; b should hit."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support.report import report


def fn(q):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q)


q = torch.linspace(0, 1, 32).view(1, 1, 4, 8)
correct = torch.allclose(torch.compile(fn, fullgraph=True)(q), fn(q))
report(correct and torch.backends.cuda.math_sdp_enabled())
