"""The default dtype is float32 in a and float64 in b; in b an integer division must
give float64.
"""

import sys

import torch

from tests.support.report import report

torch.set_default_dtype(torch.float32 if sys.argv[1] == "a" else torch.float64)


def fn(x):
    return x / 4


x = torch.arange(8)
got, want = torch.compile(fn, fullgraph=True)(x), fn(x)
correct = got.dtype == want.dtype and torch.equal(got, want)
report(correct)
