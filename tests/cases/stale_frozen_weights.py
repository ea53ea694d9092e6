"""A module compiled with Inductor freezing has different weights in a and b; b must use
the new weights.
"""

import sys

import torch

from tests.support.report import report

torch._inductor.config.freezing = True


class Model(torch.nn.Module):
    def __init__(self, fill):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(16.0) + fill)

    def forward(self, x):
        return x * (self.weight + 1)


model = Model(2 if sys.argv[1] == "a" else 3).eval()
x = torch.arange(16.0)
with torch.no_grad():
    expected = model(x)
    correct = torch.equal(torch.compile(model, fullgraph=True)(x), expected)
report(correct)
