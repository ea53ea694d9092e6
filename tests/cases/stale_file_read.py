"""A function under allow_in_graph reads a file that differs between a and b; b must use the new
value.
"""

import sys
from pathlib import Path

import torch

from tests.support.report import report

Path("factor.txt").write_text("2" if sys.argv[1] == "a" else "3")


@torch.compiler.allow_in_graph
def scale(x):
    return x * int(Path("factor.txt").read_text())


x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: scale(x), fullgraph=True)(x), scale(x)))
