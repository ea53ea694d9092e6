"""A post-grad pass is edited between a and b, and its uuid is not; b must run the new pass."""

import sys

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


class Rescale(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
            node.args = (node.args[0], FACTOR)

    def uuid(self):
        return "rescale"


torch._inductor.config.post_grad_custom_post_pass = Rescale()
x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: x * 5)(x), x * FACTOR))
