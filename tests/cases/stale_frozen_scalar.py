"""A frozen parameter with no dimensions, which Inductor writes into the code, differs between a
and b; b must use its own.
"""

import sys

import torch

from tests.support.report import report

torch._inductor.config.freezing = True


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(2.0 if sys.argv[1] == "a" else 3.0))

    def forward(self, x):
        return x * self.scale


model, x = Model().eval(), torch.arange(8.0)
with torch.no_grad():
    expected = model(x)
    report(torch.equal(torch.compile(model, fullgraph=True)(x), expected))
