"""Traces a function on lazy tensors into TorchScript text, and makes such text callable."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._lazy
from torch._lazy import computation, debug, metrics, ts_backend

from compile_cache.hooks.lazy.program import Constant, Program, TensorType, UnsupportedGraph

# These annotations hold the path of the user's file.
_SOURCE_NOTE = re.compile(r'\[source="(?:[^"\\]|\\.)*"\]')
_EXECUTIONS = ("MarkStep", "CachedCompile", "UncachedCompile")
_READS_VALUES = "the function reads a tensor's values ({}), which a replay would not do again"


def trace(function: Callable[..., Any], inputs: Sequence[Any]) -> Program:
    # Starting the backend twice raises.
    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::add.Tensor", "Lazy"):
        ts_backend.init()
    arguments = [tensor.detach().to("lazy") for tensor in inputs]
    # Until they are on the device, inputs that hold a single 0 or 1 are traced as constants.
    torch._lazy.sync_multi(arguments, [])
    positions = {torch._lazy.get_tensor_id(tensor): i for i, tensor in enumerate(arguments)}
    result = _run(function, arguments)
    returned = list(result) if type(result) in (tuple, list) else [result]
    if not all(isinstance(item, torch.Tensor) and _is_lazy(item) for item in returned):
        raise UnsupportedGraph("the function must return a lazy tensor, or a tuple of them")
    # The inputs come first, as they are after any update in place.
    results = arguments + returned
    for tensor in results:
        torch._sync(tensor)
    ids, values = computation.get_tensors_ts_device_data_node(results)
    return Program(
        lazy_hash=computation.get_graph_hash(results).hex(),
        code=_SOURCE_NOTE.sub("", debug.dump_ir(results, "backend")),
        inputs=[type_of(tensor) for tensor in inputs],
        operands=[
            positions[id_] if id_ in positions else _constant(value)
            for id_, value in zip(ids, values, strict=True)
        ],
        outputs=[type_of(tensor) for tensor in returned],
        returns_tuple=type(result) in (tuple, list),
    )


def _run(function: Callable[..., Any], arguments: list[Any]) -> Any:
    layouts = [(tensor.shape, tensor.stride()) for tensor in arguments]
    before = _counters()
    with torch.no_grad(), _StayLazy():
        result = function(*arguments)
    counted = [name for name, count in _counters().items() if count > before.get(name, 0)]
    if fallbacks := [name for name in counted if name.startswith("aten::")]:
        raise UnsupportedGraph(
            f"the lazy backend runs {', '.join(fallbacks)} eagerly, outside the graph"
        )
    if any(name in _EXECUTIONS for name in counted):
        raise UnsupportedGraph("the function runs part of its graph early, as mark_step() does")
    if layouts != [(tensor.shape, tensor.stride()) for tensor in arguments]:
        raise UnsupportedGraph("the function changes an input's shape or strides in place")
    return result


def _counters() -> dict[str, int]:
    return {name: metrics.counter_value(name) for name in metrics.counter_names()}


def _is_lazy(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "lazy"


class _StayLazy(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Refuses to copy values off the lazy device, which no fallback counter would show."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        is_eager = isinstance(result, torch.Tensor) and not _is_lazy(result)
        if is_eager or name in ("item", "tolist", "numpy"):
            operands = torch.utils._pytree.tree_leaves((args, kwargs))
            if any(map(_is_lazy, operands)):
                raise UnsupportedGraph(_READS_VALUES.format(name))
        return result


def type_of(tensor: Any) -> TensorType:
    return TensorType(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


def _constant(value: Any) -> Constant:
    if value.dim():
        raise UnsupportedGraph(
            f"the function uses a {type_of(value)} tensor that is not one of its inputs; pass it "
            "as one, for example through torch.func.functional_call"
        )
    return Constant(type_of(value).dtype, bytes(value.reshape(1).view(torch.uint8).tolist()))


def compile_code(code: str) -> Callable[..., Sequence[Any]]:
    graph = torch._C.parse_ir(code)
    graph.makeMultiOutputIntoTuple()
    function = torch._C._create_function_from_graph("lazy_graph", graph)

    def run(*operands: Any) -> Sequence[Any]:
        # The profiling executor would stop to optimise on the first few calls.
        with torch.jit.optimized_execution(False):
            return list(function(*operands))

    return run


def updated_inputs(program: Program) -> list[int]:
    """Returns the positions of the inputs that the graph updates in place."""
    graph = torch._C.parse_ir(program.code)
    operands = {
        value.unique(): operand
        for value, operand in zip(graph.inputs(), program.operands, strict=True)
    }
    final = list(graph.outputs())[: len(program.inputs)]
    return [index for index, value in enumerate(final) if operands.get(value.unique()) != index]
