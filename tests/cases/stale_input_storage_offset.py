"""The input starts at a different storage offset in a and in b, and the graph takes a
strided view at the input's own offset. In b the view must start at the new offset.
"""

import sys

import torch

from tests.support.report import report

START = 0 if sys.argv[1] == "a" else 4


def fn(x):
    return x.as_strided((2, 2), (2, 1)) + 1, x[1:]


x = torch.arange(16.0)[START : START + 8]
correct = all(map(torch.equal, torch.compile(fn, fullgraph=True)(x), fn(x)))
report(correct)
