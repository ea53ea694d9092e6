"""Tracing a assumes that a size is even, and b does not. b's one graph must take odd sizes too."""

import sys

import torch

from tests.support.report import report


def product(x):
    return x @ x.T


def product_if_even(x):
    return product(x) if len(x) % 2 == 0 else x


function = product_if_even if sys.argv[1] == "a" else product
compiled = torch.compile(function, fullgraph=True)
even, odd = torch.ones(4, 3), torch.ones(5, 3)
torch._dynamo.mark_dynamic(even, 0)
correct = torch.equal(compiled(even), function(even))
if sys.argv[1] == "b":
    with torch.compiler.set_stance("fail_on_recompile"):
        correct &= torch.equal(compiled(odd), function(odd))
report(correct)
