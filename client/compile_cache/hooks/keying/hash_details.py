"""PyTorch's own ingredients of a key, but for those that a graph brings."""

import importlib
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks.light_imports import lightly


def of_no_graph() -> Any:
    codecache = importlib.import_module("torch._inductor.codecache")
    details = object.__new__(codecache.FxGraphHashDetails)
    # It would import every code generator, only to register that each has no custom pass.
    gather = lightly(type(details).__init__, init_backend_registration=lambda: None)
    try:
        gather(details, None, [torch.empty(0, device="meta")], {}, [])
    except AssertionError:
        raise Bypass(
            "a custom pass has no uuid()", "Make it a CustomGraphPass. Kernels are still reused."
        ) from None
    details.custom_backend_passes = [each for each in details.custom_backend_passes if each]
    return details
