"""Run b patches a method of Inductor's code generator; b must use the patch."""

import sys

import torch
from torch._inductor.codegen.cpp import CppVecOverrides

from tests.support.report import report

if sys.argv[1] == "b":
    CppVecOverrides.mul = staticmethod(lambda a, b: f"{a} + {b}")

x = torch.arange(64.0)
vectorised = bool(torch._inductor.cpu_vec_isa.pick_vec_isa())
want = x + 2 if sys.argv[1] == "b" and vectorised else x * 2
report(torch.equal(torch.compile(lambda x: x * 2)(x), want))
