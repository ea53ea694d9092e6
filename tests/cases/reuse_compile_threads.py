"""Only the number of compile workers and the log level differ between a and b; b should
hit.
"""

import logging
import sys

import torch

from tests.support.report import report

torch._inductor.config.compile_threads = 1 if sys.argv[1] == "a" else 2
if sys.argv[1] == "b":
    torch._logging.set_logs(inductor=logging.INFO, recompiles=True)


def fn(x):
    return x * 2 + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
