"""A function under allow_in_graph reads an environment variable that differs between a and b; b
must use the new value.
"""

import os
import sys

import torch

from tests.support.report import report

os.environ["CASE_FACTOR"] = "2" if sys.argv[1] == "a" else "3"


@torch.compiler.allow_in_graph
def scale(x):
    return x * int(os.environ.get("CASE_FACTOR", "1"))


x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: scale(x), fullgraph=True)(x), scale(x)))
