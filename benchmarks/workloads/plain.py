"""A three-layer script that imports nothing but torch, and so has yet to import Dynamo.

python plain.py [--eager]
"""

import sys

import torch
from timing import Stopwatch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
inputs = torch.randn(32, 64)


def step() -> float:
    loss = model(inputs).square().mean()
    loss.backward()
    return loss.item()


stopwatch = Stopwatch()
if "--eager" not in sys.argv:
    model = torch.compile(model)
stopwatch.report([step()], again=step)
