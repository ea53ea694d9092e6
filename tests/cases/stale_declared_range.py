"""Run a narrows a dynamic size by branching on it. Run b has the same graph and declares a wider
range, which a hit must not contradict.
"""

import sys

import torch

from tests.support.report import report

x = torch.arange(8.0)
if sys.argv[1] == "a":
    compiled = torch.compile(lambda x: x * 2 if x.size(0) < 10 else x, dynamic=True)
else:
    torch._dynamo.mark_dynamic(x, 0, min=3, max=100)
    compiled = torch.compile(lambda x: x * 2)
report(torch.equal(compiled(x), x * 2))
