"""Run b adds a pattern to one of Inductor's own passes; b must apply it."""

import sys

import torch
from torch._inductor.fx_passes.post_grad import pass_patterns
from torch._inductor.pattern_matcher import Arg, CallFunction, register_graph_pattern

from tests.support.report import report

if sys.argv[1] == "b":

    @register_graph_pattern(
        CallFunction(torch.ops.aten.mul.Tensor, Arg(), 2), pass_dict=pass_patterns[0]
    )
    def triple(match, x):
        match.output_node().args = (x, 3)


x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: x * 2)(x), x * (2 if sys.argv[1] == "a" else 3)))
