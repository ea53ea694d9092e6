"""Keeps the index of a graph's GPU out of its key, so that one GPU's compile serves the others.

The home GPU is the one that the first GPU input is on. Any other is keyed by its index, and so is
the home GPU where code may have seen its index. graphs/gpu_rebinding.py moves an entry on loading.
"""

import dis
import functools
import itertools
import re
import types
from collections.abc import Iterable
from typing import Any

import torch

from compile_cache.hooks.graph_key import gpu_key
from compile_cache.protocol.parts import Parts

# This finds a GPU's index in text that was made from a device.
IN_TEXT = re.compile(r"(cuda:|type='cuda', index=)(\d+)")
# These attributes and functions give one.
GETTERS = frozenset("index get_device current_device current_device_index device_index".split())


def among(values: Iterable[Any]) -> int | None:
    """Returns the home GPU, or None if this process has none that the others could stand for."""
    if not (torch.cuda.is_initialized() and gpu_key.are_all_alike()):
        return None
    on_gpus = (x for x in values if isinstance(x, torch.Tensor) and x.device.type == "cuda")
    return int(next((x.device.index for x in on_gpus), torch.cuda.current_device()))


def is_home(device: torch.device, home: int | None) -> bool:
    return device.type == "cuda" and home is not None and device.index == home


def spell(device: torch.device, home: int | None) -> str:
    return "the GPU" if is_home(device, home) else str(device)


@functools.cache
def may_be_told_by(code: types.CodeType) -> bool:
    """Tells whether code that really runs might read a GPU's index, or name a GPU by one."""
    steps = list(dis.get_instructions(code))
    texts = [step.argval for step in steps if type(step.argval) is str]
    # Python keeps the names of a call's keywords in a tuple.
    has_keyword = any(type(it) is tuple and "device" in it for it in code.co_consts)
    pairs = itertools.pairwise(step.argval for step in steps)
    return (
        any(text in GETTERS or text.startswith("cuda") for text in texts)
        or (has_keyword and "device" not in texts)
        or any(first == "to" and type(second) is int for first, second in pairs)
        or any(may_be_told_by(it) for it in code.co_consts if type(it) is types.CodeType)
    )


def parts(home: int | None) -> Parts:
    return {} if home is None else {"the GPU's index": str(home)}
