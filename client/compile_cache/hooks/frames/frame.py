"""Describes a call that Dynamo has been asked to compile."""

import functools
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache.hooks.graph_key import home_gpu
from compile_cache.keys.ownership import holds_user_code

_SEARCH_DEPTH = 3


def _tensors_in(values: list[Any], depth: int = 0) -> Iterator[Any]:
    yield from (value for value in values if issubclass(type(value), torch.Tensor))
    for value in values if depth < _SEARCH_DEPTH else ():
        if type(value) in (tuple, list, dict):
            items = value.values() if type(value) is dict else value
            yield from _tensors_in(list(items), depth + 1)
        elif issubclass(type(value), torch.nn.Module) and "_modules" in vars(value):
            yield from torch.nn.Module.parameters(value)


@dataclass(frozen=True)
class Frame:
    """Holds the arguments of Dynamo's `_compile` that the cache needs."""

    code: types.CodeType
    globals: dict[str, Any]
    locals: dict[str, Any]
    closure: tuple[types.CellType, ...]
    compiler: Any
    one_graph: bool
    hooks: Any
    # These are Dynamo's cache entries for this code, in the form that its guard builder takes.
    cached: Any = None
    compile_id: Any = None
    # These two are Dynamo's own view of the frame, and its note of how to treat a graph break.
    dynamo_frame: Any = None
    box: Any = None
    is_ahead_of_time: bool = False  # it comes from `aot_compile`

    @functools.cached_property
    def gpu(self) -> int | None:
        """Returns the home GPU, by the tensors among the arguments or else by their weights."""
        with torch._C.DisableTorchFunction():
            return home_gpu.among(_tensors_in(list(self.locals.values())))

    @property
    def ddp_optimizer(self) -> Any:
        owner = getattr(self._unwrapped(self.compiler), "__self__", None)
        return owner if type(owner).__name__ == "DDPOptimizer" else None

    @property
    def backend(self) -> Any:
        optimizer = self.ddp_optimizer
        return self._unwrapped(optimizer.backend_compile_fn if optimizer else self.compiler)

    @property
    def has_own_backend(self) -> bool:
        is_custom = type(self.backend) is torch._TorchCompileWrapper
        return is_custom and holds_user_code(self.backend.compiler_fn)

    @property
    def options(self) -> dict[str, Any]:
        """Returns the Inductor options that were given to `torch.compile`."""
        return {} if self.has_own_backend else self.backend.config

    @staticmethod
    def _unwrapped(compiler: Any) -> Any:
        return torch._dynamo.eval_frame.innermost_backend(compiler)
