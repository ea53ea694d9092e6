"""Describes a call that Dynamo has been asked to compile."""

import types
from dataclasses import dataclass
from typing import Any

import torch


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
    cached: Any
    compile_id: Any

    @property
    def ddp_optimizer(self) -> Any:
        owner = getattr(self._unwrapped(self.compiler), "__self__", None)
        return owner if type(owner).__name__ == "DDPOptimizer" else None

    @property
    def backend(self) -> Any:
        optimizer = self.ddp_optimizer
        return self._unwrapped(optimizer.backend_compile_fn if optimizer else self.compiler)

    @staticmethod
    def _unwrapped(compiler: Any) -> Any:
        return torch._dynamo.eval_frame.innermost_backend(compiler)
