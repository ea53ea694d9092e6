"""A patch on Inductor has the same code in a and b, and reads another value."""

import sys

import torch
from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides

from tests.support.report import report

OPERATOR = "+" if sys.argv[1] == "a" else "-"
for overrides in (CppOverrides, CppVecOverrides):
    overrides.mul = staticmethod(lambda a, b: f"{a} {OPERATOR} {b}")

x = torch.arange(64.0)
report(torch.equal(torch.compile(lambda x: x * 2)(x), x + 2 if OPERATOR == "+" else x - 2))
