"""Inputs and labels are overlapping slices of a dataset, at another place in b than in a, and
neither is written to; b should hit.
"""

import sys

import torch

from tests.support.report import report


def fn(tokens, labels):
    return tokens * labels


start = 0 if sys.argv[1] == "a" else 20
data = torch.arange(64.0)
batch = data[start : start + 8], data[start + 1 : start + 9]
report(torch.equal(torch.compile(fn, fullgraph=True)(*batch), fn(*batch)))
