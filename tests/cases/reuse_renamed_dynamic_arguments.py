"""An argument with a dynamic size, whose symbol is named after it, is renamed between a and b; b
should hit.
"""

import sys

import torch

from tests.support.report import report

if sys.argv[1] == "a":

    def fn(x):
        return x * 2 + 1
else:

    def fn(values):
        return values * 2 + 1


compiled = torch.compile(fn, fullgraph=True, dynamic=True)
report(all(torch.equal(compiled(x), fn(x)) for x in (torch.arange(8.0), torch.arange(11.0))))
