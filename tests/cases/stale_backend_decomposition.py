"""A backend hands Inductor a decomposition of a custom op, which is edited between a and b; b
must use the new one.
"""

import sys

import torch
from torch._inductor.compile_fx import compile_fx

from tests.support.report import report

FACTOR = 2 if sys.argv[1] == "a" else 3


@torch.library.custom_op("sparse::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * 5


scale.register_fake(torch.empty_like)


def backend(gm, inputs):
    return compile_fx(
        gm, inputs, decompositions={torch.ops.sparse.scale.default: lambda x: x * FACTOR}
    )


x = torch.arange(8.0)
report(torch.equal(torch.compile(lambda x: scale(x), backend=backend)(x), x * FACTOR))
