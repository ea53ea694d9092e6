"""Patches that no compile runs read what cannot be keyed, and what differs in every process."""

import functools
import os
import time

import torch
import torch._inductor.utils

from tests.support.report import report


class Clock:
    def __call__(self):
        return time.time()


PROCESS = os.getpid()
torch.nn.functional.clock = Clock()
torch.nn.functional.first_stamp = functools.cache(lambda: time.time())
torch.Tensor.born_in = lambda self: PROCESS
torch.nn.functional.stamp = lambda: time.time()
torch._inductor.utils.stamp = lambda: time.time()

x = torch.ones(4, 4)
report(torch.equal(torch.compile(lambda x: x @ x)(x), x @ x))
