"""Checks that a frame's graphs can be named by key alone, and outlines how they are joined."""

import functools
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import compat
from compile_cache.hooks.frames.entry import Program, Step
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.graph_key import hoisted, operators, process_groups
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graph_key.switches import options_of
from compile_cache.hooks.graphs import entry_pickle
from compile_cache.hooks.graphs.graph import AotGraph
from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.ownership import (
    attribute_at,
    cell_values,
    holds_user_code,
    is_fixed_module,
    is_found_by_name,
)

# These of PyTorch's hash details follow from the graph, the inputs or the frame's key.
_DERIVED = frozenset(
    "grad_enabled autocast_state disable_amp deterministic_algorithms sac_context_fn_hashes"
    " saved_tensors_hooks_fx_wrap_cache_hashes cudagraph_annotation region_activation_memory_budget"
    " region_activation_memory_budget_annotations custom_estimator_solver_uuids act_input_paths"
    " default_cuda_device_index triton_kernel_source_codes constant_annotations".split()
)
_NUMBERS = (torch.SymInt, torch.SymFloat, int, float)


@dataclass
class Contents:
    """Lists what one of Dynamo's graphs refers to."""

    operators: set[str]  # the custom ones
    code: list[Any]  # the user's functions and classes that it calls, and the meshes that it takes
    closures: list[Any]  # PyTorch's closures that it calls, such as compiled autograd's prologues
    numbers: set[int]  # the integers among its arguments
    held: list[Any]  # the tensors that it has as attributes
    lenders: list[Any]  # the tensor subclasses among its inputs


@dataclass
class TracedGraph:
    """Describes a graph that reached AOTAutograd."""

    graph: AotGraph
    contents: Contents
    options: dict[str, Any]  # the Inductor options that a backend of the program's own set for it
    compiled: Any = None


def inductor_options() -> dict[str, Any]:
    return options_of(torch._inductor.config)


def changed_options(before: dict[str, Any]) -> dict[str, Any]:
    now = inductor_options() if before else {}
    return {name: it for name, it in now.items() if it is not before[name] and it != before[name]}


def contents_of(gm: Any, inputs: Sequence[Any]) -> Contents:
    """Inspects a graph before the backend changes it. Raises Bypass if no reader could check it."""
    if isinstance(gm, torch._dynamo.utils.GmWrapper):
        gm = gm.gm
    objects = [
        hoisted.class_of(x) or process_groups.unfaked(x)
        for x in inputs
        if not isinstance(x, (torch.Tensor, *_NUMBERS))
    ]
    for value in objects:
        if not (process_groups.is_mesh_or_group(type(value)) or hoisted.class_of(value)):
            raise frame_bypass(Refusal.GRAPH_INPUT, type(value).__qualname__)
    if gm.meta.get("cudagraph_annotation"):
        raise frame_bypass(Refusal.CUDAGRAPH_OVERRIDE)
    named = (
        *gm.named_parameters(remove_duplicate=False),
        *gm.named_buffers(remove_duplicate=False),
    )
    held = [tensor for _, tensor in named]
    used = []
    for module in gm.modules():
        if not isinstance(module, torch.fx.GraphModule):
            raise frame_bypass(Refusal.UNTRACED_MODULE)
        used.append(module.meta.get("_checkpoint_context_fn"))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                objects += _attribute(module, node, held)
            used += node.target, node.args, node.kwargs
    leaves: list[Any] = []
    torch.fx.node.map_aggregate(used, leaves.append)
    numbers = {leaf for leaf in leaves if type(leaf) is int}
    code = {id(code): code for code in (*_user_code(used), *objects)}
    lenders = [value for value in (*held, *inputs) if entry_pickle.borrowable([value])]
    closures = [leaf for leaf in leaves if type(leaf) is types.FunctionType and leaf.__closure__]
    closures = [closure for closure in closures if not is_found_by_name(closure)]
    names = map(operators.name_of, filter(operators.is_operator, leaves))
    return Contents(
        set(filter(operators.is_custom, names)),
        list(code.values()),
        closures,
        numbers,
        held,
        lenders,
    )


def _attribute(module: Any, node: Any, held: list[Any]) -> list[Any]:
    """Returns the mesh or group that a get_attr node fetches, if any."""
    value = process_groups.unfaked(torch.fx.graph_module._get_attr(module, node.target))
    if process_groups.is_mesh_or_group(type(value)):
        return [value]
    if isinstance(value, torch.fx.GraphModule) or any(value is tensor for tensor in held):
        return []
    raise frame_bypass(Refusal.GRAPH_CONSTANT, type(value).__qualname__)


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
        raise frame_bypass(Refusal.GRAPH_CONSTANT, kind.__qualname__)
    for item in inner:
        yield from _user_code(item)


def check_is_cached(graph: AotGraph, frame_key: GraphKey) -> None:
    if graph.lookup.key is None:
        if cause := graph.lookup.bypass:
            raise Bypass(f"{cause.reason}, so {Refusal.GRAPH_BYPASSED.reason}", cause.remedy)
        raise frame_bypass(Refusal.GRAPH_BYPASSED)
    if unknown := graph.key.pytorch_fields - frame_key.pytorch_fields - _DERIVED:
        raise frame_bypass(Refusal.GRAPH_DETAIL, min(unknown))


def serializable_among(values: Iterable[Any], frame: Frame) -> Any:
    """Returns the SerializableCallable that a backend gave `aot_compile`, if it gave one."""
    kind = torch._dynamo.aot_compile.SerializableCallable if frame.is_ahead_of_time else ()
    return next((it for it in values if isinstance(it, kind)), None)


def program(
    frame: Frame, returned: Any, traced: list[TracedGraph]
) -> tuple[Program, list[TracedGraph]]:
    """Describes what Dynamo calls in place of a graph, and lists the graphs in it."""
    made = Program([])
    if returned is serializable_among([returned], frame):
        kind = type(returned)
        if attribute_at(kind.__module__, kind.__qualname__) is not kind:
            raise frame_bypass(Refusal.HOLDS_UNREACHABLE, f"the class {kind.__qualname__}")
        if any(graph.contents.held for graph in traced):
            raise frame_bypass(Refusal.GRAPH_CONSTANT, "tensor")
        made.loader = kind.__module__, kind.__qualname__
        return made, []
    while type(inner := torch._dynamo.eval_frame.innermost_fn(returned)) is types.FunctionType:
        is_autograds = torch._dynamo.compiled_autograd.in_compiled_autograd_region
        if inner.__name__ in compat.GRAPH_WRAPPERS:
            made.wrappers.append(inner.__name__)
            returned = cell_values(inner)[compat.GRAPH_WRAPPERS[inner.__name__][0]]
        elif is_autograds and inner.__qualname__ == "flatten_graph_inputs.<locals>.wrapper":
            made.steals_inputs, returned = True, cell_values(inner)["compiled_fn"]
        else:
            break
    found, made.steps = _outline(returned, traced, frame)
    return made, found


def _outline(
    returned: Any, traced: list[TracedGraph], frame: Frame
) -> tuple[list[TracedGraph], list[Step]]:
    """Returns the graphs in what the backend returned, and any steps that join them."""

    def graph_of(compiled: Any) -> TracedGraph:
        unwrap = torch._dynamo.eval_frame.innermost_fn
        for candidate in traced:
            if unwrap(candidate.compiled) is unwrap(compiled):
                return candidate
        raise frame_bypass(
            Refusal.BACKEND_RESULT if frame.has_own_backend else Refusal.WRAPPED_GRAPH
        )

    joined = getattr(returned, "_orig_mod", None)
    if not isinstance(joined, torch.fx.GraphModule):
        return [graph_of(returned)], []
    graphs: list[TracedGraph] = []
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
            raise frame_bypass(Refusal.DDP_JOIN)
        results[node] = len(steps) - 1
    return graphs, steps
