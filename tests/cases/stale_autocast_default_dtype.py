"""An autocast region names no dtype, and the default is bfloat16 in a and float16 in b; b must
compute in float16.
"""

import sys

import torch

from tests.support.report import report

torch.set_autocast_dtype("cpu", torch.bfloat16 if sys.argv[1] == "a" else torch.float16)


def fn(x):
    with torch.autocast("cpu"):
        return x @ x


x = torch.arange(4.0).view(2, 2)
got, want = torch.compile(fn, fullgraph=True)(x), fn(x)
report(got.dtype == want.dtype and torch.equal(got, want))
