"""Only options that control progress output differ between a and b; b should hit."""

import sys

import torch

from tests.support.report import report

torch._inductor.config.verbose_progress = sys.argv[1] == "b"


def fn(x):
    return x * 2 + 1


x = torch.arange(8.0)
correct = torch.equal(torch.compile(fn, fullgraph=True)(x), fn(x))
report(correct)
