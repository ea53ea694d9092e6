"""Replays an extracted graph on ordinary tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from compile_cache.hooks.lazy.program import Constant, Program


class LazyGraph:
    """Replays an extracted graph. Call it as you would the function that it came from."""

    def __init__(self, program: Program) -> None:
        from compile_cache.hooks.lazy import tracing

        self.hash = program.hash
        self._program = program
        self._run = tracing.compile_code(program.code)
        self._updated = tracing.updated_inputs(program)
        self._operands = [_tensor(x) if isinstance(x, Constant) else x for x in program.operands]

    def __call__(self, *inputs: torch.Tensor) -> Any:
        self._check(inputs)
        operands = [inputs[x] if isinstance(x, int) else x for x in self._operands]
        with torch.no_grad():
            results = self._run(*operands)
            # A result may be an operand itself, which is about to be updated or used again.
            held = set(map(_memory, operands))

            def own(result: torch.Tensor) -> torch.Tensor:
                return result.clone() if _memory(result) in held else result

            outputs = tuple(
                own(result).to(getattr(torch, kind.dtype))
                for result, kind in zip(results[len(inputs) :], self._program.outputs, strict=True)
            )
            for index, value in [(index, own(results[index])) for index in self._updated]:
                inputs[index].copy_(value)
        return outputs if self._program.returns_tuple else outputs[0]

    def _check(self, inputs: Sequence[torch.Tensor]) -> None:
        check_inputs(inputs)
        expected = self._program.inputs
        if len(inputs) != len(expected):
            raise TypeError(f"the graph takes {len(expected)} inputs, not {len(inputs)}")
        for index, (tensor, kind) in enumerate(zip(inputs, expected, strict=True)):
            if tensor.dtype != getattr(torch, kind.dtype) or tensor.shape != kind.shape:
                given = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
                raise ValueError(f"input {index} is {given}, but the graph is for {kind}")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise ValueError(
                    f"input {index} requires grad, but a replay records none; use torch.no_grad()"
                )
        memories = list(map(_memory, inputs))
        for index in self._updated:
            if inputs[index].numel() and memories.count(memories[index]) > 1:
                raise ValueError(f"input {index} is updated in place, but shares another's storage")


def check_inputs(inputs: Sequence[object]) -> None:
    for index, value in enumerate(inputs):
        if not isinstance(value, torch.Tensor) or not value.is_cpu or value.layout != torch.strided:
            raise TypeError(f"input {index} must be a dense tensor on the CPU")


def _memory(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _tensor(constant: Constant) -> torch.Tensor:
    return torch.frombuffer(bytearray(constant.data), dtype=getattr(torch, constant.dtype))[0]
