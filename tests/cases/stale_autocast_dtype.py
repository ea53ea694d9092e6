"""The caller's autocast dtype is bfloat16 in a and float16 in b; b must compute in
float16.
"""

import sys

import torch

from tests.support.report import report

DTYPE = torch.bfloat16 if sys.argv[1] == "a" else torch.float16


def fn(x):
    return x @ x


x = torch.arange(4.0).view(2, 2)
with torch.autocast("cpu", dtype=DTYPE):
    got, want = torch.compile(fn, fullgraph=True)(x), fn(x)
correct = got.dtype == want.dtype and torch.equal(got, want)
report(correct)
