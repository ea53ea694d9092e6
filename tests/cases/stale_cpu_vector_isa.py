"""Run a uses the vector instructions of the CPU and run b is limited to scalar code, as
on two different hosts. Run b must get a kernel that builds and runs there.
"""

import os
import sys

import torch

from tests.support.report import report

if sys.argv[1] == "b":
    os.environ["ATEN_CPU_CAPABILITY"] = "default"


def fn(x):
    return x * 2 + 1


x = torch.arange(256.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
