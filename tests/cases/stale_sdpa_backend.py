"""The caller allows only the flash attention kernel in a and only the math one in b. In
b the compiled call must stay off the flash kernel, as eager does.
"""

import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support.report import report

BACKEND = SDPBackend.FLASH_ATTENTION if sys.argv[1] == "a" else SDPBackend.MATH


def fn(q):
    return torch.nn.functional.scaled_dot_product_attention(q, q, q)


def run(f):
    q = torch.linspace(0, 1, 32).view(1, 1, 4, 8)
    with sdpa_kernel(BACKEND):
        f(q)
        with torch.profiler.profile() as profile:
            out = f(q)
    return out, any("flash" in event.name for event in profile.events())


got, got_flash = run(torch.compile(fn, fullgraph=True))
want, want_flash = run(fn)
correct = torch.allclose(got, want) and got_flash == want_flash
report(correct)
