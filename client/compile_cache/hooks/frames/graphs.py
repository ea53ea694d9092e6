"""What a frame's graphs depend on beyond what Dynamo saw, and the form in which they are stored."""

import functools
import operator
import re
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache.hooks import attention_order
from compile_cache.hooks.compiling import HOST, Graph
from compile_cache.hooks.frames.checks import PLAIN_TENSORS
from compile_cache.hooks.frames.entry import Step, untraced
from compile_cache.hooks.keying import compiler_changes, operator_rules, operators, process_groups
from compile_cache.hooks.keying.values import Describer
from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.ownership import cell_values, holds_user_code, is_fixed_module
from compile_cache.protocol.parts import Parts

# Ingredients of PyTorch's own key that follow from the graph, the inputs or the frame's key.
_DERIVED = re.compile(
    "PyTorch's (grad_enabled|autocast_state|disable_amp|deterministic_algorithms"
    "|saved_tensors_hooks_fx_wrap_cache_hashes|sac_context_fn_hashes|cudagraph_annotation"
    "|region_activation_memory_budget(_annotations)?|custom_estimator_solver_uuids"
    "|default_cuda_device_index"
    "|triton_kernel_source_codes|constant_annotations|act_input_paths)"
)
_PLAIN_INPUTS = (
    *PLAIN_TENSORS,
    torch._subclasses.FakeTensor,
    torch.SymInt,
    torch.SymFloat,
    int,
    float,
)


@dataclass
class TracedGraph:
    """A graph that Dynamo handed to AOTAutograd."""

    graph: Graph
    # The user's functions and classes that it calls.
    code: list[Any]
    # The integers among its arguments.
    numbers: set[int]
    compiled: Any = None


def inspect(graph: Graph, gm: Any, inputs: Sequence[Any]) -> TracedGraph:
    """Before the backend changes it. Raises Bypass for what a stored frame could not check."""
    for value in inputs:
        if type(value) not in _PLAIN_INPUTS:
            raise untraced(f"its graph takes a {type(value).__qualname__}")
    if gm.meta.get("cudagraph_annotation"):
        raise untraced("it overrides the use of CUDA graphs")
    held = []
    for module in gm.modules():
        if not isinstance(module, torch.fx.GraphModule):
            raise untraced("its graph calls a module that Dynamo did not trace")
        held.append(module.meta.get("_checkpoint_context_fn"))
        for node in module.graph.nodes:
            _check_node(module, node)
            held += node.target, node.args, node.kwargs
    leaves: list[Any] = []
    torch.fx.node.map_aggregate(held, leaves.append)
    numbers = {leaf for leaf in leaves if type(leaf) is int}
    return TracedGraph(graph, list({id(code): code for code in _user_code(held)}.values()), numbers)


def _check_node(module: Any, node: Any) -> None:
    if node.op == "get_attr":
        held = torch.fx.graph_module._get_attr(module, node.target)
        if not isinstance(held, torch.fx.GraphModule):
            raise untraced(f"its graph holds a {type(held).__qualname__} of this process")
    is_triton_op = isinstance(
        node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket
    ) and (torch._library.triton.triton_ops_to_kernels.get(operators.name_of(node.target)))
    if "kernel_idx" in node.kwargs or is_triton_op:
        raise untraced("its graph launches a Triton kernel of the user's")
    result = node.meta.get("example_value")
    if isinstance(result, torch.Tensor) and type(result) is not torch._subclasses.FakeTensor:
        raise untraced(f"its graph makes a {type(result).__qualname__}")


def _user_code(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind in ATOMS or kind is torch.fx.Node:
        return
    inner: Any = ()
    if isinstance(value, tuple | list):
        inner = value
    elif isinstance(value, dict):
        inner = value.values()
    elif kind is functools.partial:
        inner = value.func, value.args, value.keywords
    elif kind is types.FunctionType or isinstance(value, type):
        if holds_user_code(value):
            yield value
    elif not is_fixed_module(kind.__module__) or holds_user_code(value):
        raise untraced(f"its graph holds a {kind.__qualname__} of this process")
    for item in inner:
        yield from _user_code(item)


def check_is_cached(graph: Graph, frame_parts: Parts) -> None:
    if graph.lookup.key is None:
        raise untraced("its graph bypasses the AOTAutograd layer", "See that graph's own reason.")
    if graph.groups or any(name.startswith("group ") for name in graph.dependencies):
        raise untraced("its graph has collectives")
    for subject in graph.lookup.parts.keys() - frame_parts.keys():
        if subject.startswith("PyTorch's ") and not _DERIVED.fullmatch(subject):
            raise untraced(f"its graph depends on {subject}, which a frame's key lacks")


def keyed_dependencies(graph: Graph) -> list[str]:
    """What the graph's key covers and a frame's does not. The entry checks the rest itself."""
    whole = HOST, *attention_order.NAMES
    return sorted(name for name in graph.keyed if name in whole or name.startswith("operator "))


def code_parts(code: Sequence[Any]) -> Parts:
    """For the user's code that AOTAutograd traces, all that the graph's own key has of it."""
    if not code:
        return {}
    describer = Describer(before_tracing=True)
    parts: Parts = {}
    for function in code:
        parts |= describer.part(f"the code or state of {function.__name__}", function)
    around = compiler_changes.parts(describer) | operator_rules.reached_parts(describer)
    if describer.met_groups:
        around["the rank"] = str(process_groups.place_in_world())
    return parts | describer.part("what that code calls of PyTorch", sorted(around.items()))


def call_parts(function: types.FunctionType, arguments: tuple[Any, ...]) -> Parts:
    """All that a call of the user's code can read."""
    describer = Describer(before_tracing=True)
    parts = describer.part("it", (function, arguments))
    return parts | {"the rank": str(describer.met_groups and process_groups.place_in_world())}


def inside_mode_clearing(returned: Any) -> Any:
    """Torch 2.16 runs a graph without the function modes that tracing has already applied."""
    inner = torch._dynamo.eval_frame.innermost_fn(returned)
    is_clearing = type(inner) is types.FunctionType and inner.__name__ == "_clear_modes_wrapper"
    return cell_values(inner)["mode_compiled_fn"] if is_clearing else None


def clearing_modes(compiled: Any) -> Any:
    def run_without_modes(*args: Any) -> Any:
        with torch._dynamo.utils.temporarily_clear_torch_function_mode_stack():
            return compiled(*args)

    return run_without_modes


def outline(returned: Any, traced: list[TracedGraph]) -> tuple[list[Graph], list[Step]]:
    """The graphs in what the backend returned, and any steps that join them."""

    def graph_of(compiled: Any) -> Graph:
        unwrap = torch._dynamo.eval_frame.innermost_fn
        for candidate in traced:
            if unwrap(candidate.compiled) is unwrap(compiled):
                return candidate.graph
        raise untraced("its graph is not run just as AOTAutograd compiled it")

    joined = getattr(returned, "_orig_mod", None)
    if not isinstance(joined, torch.fx.GraphModule):
        return [graph_of(returned)], []
    graphs: list[Graph] = []
    steps: list[Step] = []
    results: dict[Any, int] = {}
    for node in joined.graph.nodes:
        if node.op == "placeholder":
            steps.append(Step("input"))
        elif node.op == "call_module" and not node.kwargs:
            bucket = joined.get_submodule(node.target)
            steps.append(Step("graph", [results[arg] for arg in node.args], len(graphs)))
            graphs.append(graph_of(bucket.submod))
            if bucket.unwrap_singleton_tuple:
                steps.append(Step("item", [len(steps) - 1]))
        elif node.target is operator.getitem:
            steps.append(Step("item", [results[node.args[0]]], node.args[1]))
        elif node.op == "output" and all(arg in results for arg in node.args[0]):
            steps.append(Step("output", [results[arg] for arg in node.args[0]]))
        else:
            raise untraced("DDP joins its buckets in a way that cannot be stored")
        results[node] = len(steps) - 1
    return graphs, steps


def join(compiled: list[Any], steps: list[Step]) -> Any:
    """Generated code, because it lets go of each tensor after its last use."""
    if not steps:
        return compiled[0]
    graph = torch.fx.Graph()
    nodes: list[Any] = []
    for step in steps:
        arguments = tuple(nodes[number] for number in step.arguments)
        if step.kind == "input":
            nodes.append(graph.placeholder(f"input_{len(nodes)}"))
        elif step.kind == "graph":
            nodes.append(graph.call_function(compiled[step.index], arguments))
        elif step.kind == "item":
            nodes.append(graph.call_function(operator.getitem, (*arguments, step.index)))
        else:
            graph.output(arguments)
    return torch.fx.GraphModule({}, graph).forward
