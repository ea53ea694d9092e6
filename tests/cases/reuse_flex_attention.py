"""Runs a and b compile the same causal flex_attention call on the CPU; b should hit."""

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tests.support.report import report


def causal(batch, head, query, key):
    return query >= key


def fn(q, k, v, mask):
    return flex_attention(q, k, v, block_mask=mask)


mask = create_block_mask(causal, None, None, 128, 128, device="cpu")
q = torch.linspace(0, 1, 128 * 16).view(1, 1, 128, 16)
want = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
correct = torch.allclose(
    torch.compile(fn, fullgraph=True)(q, q.clone(), q.clone(), mask), want, atol=1e-5
)
report(correct)
