"""Tells whether a trace may have seen a GPU's index, and so cannot serve another GPU.

A device that came from a tensor or a variable is the reader's own once it is loaded. One that the
code made from a number or a string is not, and nor is a number or text that was made from a device.
"""

from typing import Any

import torch

from compile_cache.hooks.frames.record.recording import Trace
from compile_cache.hooks.frames.record.variables import objects_of
from compile_cache.hooks.graph_key import home_gpu

_TAKE_A_DEVICE = ("to", "cuda", "device_put")


def is_seen(trace: Trace) -> bool:
    held = [value for variable in trace.variables for value in objects_of(variable)]
    texts = {value for value in held if type(value) is str}
    texts.update(name for codes in trace.code_lists for code in codes for name in code.co_names)
    if not home_gpu.GETTERS.isdisjoint(texts) or any(map(home_gpu.IN_TEXT.search, texts)):
        return True
    if any(type(variable).__name__ == "CUDADeviceVariable" for variable in trace.variables):
        return True
    own = {id(vars(variable).get("device")) for variable in trace.variables}
    own.update(map(id, trace.reads.values()))
    devices = (value for value in held if type(value) is torch.device)
    is_made = any(device.index is not None and id(device) not in own for device in devices)
    proxies = (vars(variable).get("proxy") for variable in trace.variables)
    return is_made or any(_takes_an_index(it.node) for it in proxies if type(it) is torch.fx.Proxy)


def _takes_an_index(node: Any) -> bool:
    """Tells whether the call names a device by a number, as `x.to(0)` does."""
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    positional = node.args[1:2] if name in _TAKE_A_DEVICE else ()
    return any(type(value) is int for value in (*positional, node.kwargs.get("device")))
