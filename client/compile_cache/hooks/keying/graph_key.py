"""The keys of the two graph layers.

Each starts from the ingredients that PyTorch gathers for its own key, so that whatever a release
adds there is keyed too. The graph and its inputs are described afresh, and then comes what
PyTorch leaves out.
"""

import dataclasses
import pickle
from collections.abc import Sequence
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import (
    artifact_users,
    attention_order,
    compiling,
    ddp_buckets,
    remedies,
    toolchain,
)
from compile_cache.hooks.compiling import HOST, Graph
from compile_cache.hooks.keying import (
    collectives,
    compiler_changes,
    dependencies,
    hash_details,
    operator_rules,
    process_groups,
)
from compile_cache.hooks.keying.graph_inputs import guard_parts, input_parts, shared_storage_parts
from compile_cache.hooks.keying.graph_walk import Walk
from compile_cache.hooks.keying.switches import option_parts, switch_parts, value_part
from compile_cache.hooks.keying.values import Describer
from compile_cache.keys.ownership import holds_user_code
from compile_cache.protocol.parts import Parts

# PyTorch's ingredients that are described here instead.
_REPLACED = ("gm", "example_inputs", "aot_config", "cpp_runtime_thread_count")
_OPTION_TABLES = {
    "inductor_config": "the Inductor option",
    "inductor_config_comms": "the Inductor comms option",
    "autograd_config": "the AOTAutograd option",
    "fx_kwargs": "the compile argument",
}
_RENAMED = {"torch_version": "PyTorch's source code", "system_info": "the GPU or Triton build"}
# Of AOTConfig: callables that are keyed apart, and labels.
_NOT_SETTINGS = (
    "fw_compiler bw_compiler inference_compiler partition_fn decompositions aot_id cache_info"
    " aot_autograd_arg_pos_to_source precompile_backend_id enable_log".split()
)


def aot_parts(graph: Graph, details: Any, inputs: Sequence[Any]) -> Parts:
    describer = dependencies.describer_for(graph)
    gm, config = details.gm, details.aot_config
    held = (*gm.named_parameters(remove_duplicate=False), *gm.named_buffers(remove_duplicate=False))
    describer.lifted = {id(tensor): position for position, (_, tensor) in enumerate(held)}
    settings = {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(config)
        if field.name not in _NOT_SETTINGS
    }
    parts = option_parts("the AOTAutograd setting", settings, describer)
    parts["being a DDP bucket"] = str(ddp_buckets.is_in_bucket())
    parts |= describer.part("the CUDA graph annotation", gm.meta.get("cudagraph_annotation"))
    if dtensor_settings := process_groups.dtensor_settings():
        parts |= describer.part("DTensor's current mesh or mode", dtensor_settings)
    parts["the backend"] = "cudagraphs" if graph.unwrapped_backend else "inductor"
    for name in ("fw_compiler", "partition_fn"):
        compiler = graph.backend.get(name)
        if holds_user_code(getattr(compiler, "compiler_fn", compiler)):
            raise Bypass(
                f"the backend's {name} is the program's own, and a hit would not call it",
                f"Nothing. {remedies.STEPS_DOWN}",
            )
    return _shared_parts(graph, details, gm, inputs, describer, parts)


def fx_parts(graph: Graph, details: Any, gm: Any, inputs: Sequence[Any]) -> Parts:
    describer = dependencies.describer_for(graph)
    parts: Parts = {}
    for outer in compiling.open_graphs():
        # Attention that only AOTAutograd's trace met, or that a pattern put in.
        if attention_order.has_changed_since(outer.lookup.parts):
            dependencies.record(outer, attention_order.SETTLED)
    if graph.is_backward:
        # The backward may overwrite these, which a caller who keeps the graph must not get.
        donated = torch._inductor.utils.get_donated_idxs()
        parts |= describer.part("the set of donated buffers", donated or [])
    parts |= describer.part("RNG functionalization", torch._functorch.config.functionalize_rng_ops)
    return _shared_parts(graph, details, gm, inputs, describer, parts)


def ambient_parts(describer: Describer) -> Parts:
    """All of a graph's key that does not come from the graph, for a frame that names it."""
    collectives.check_ranks_are_independent()
    details = hash_details.of_no_graph()
    details.autograd_config = torch._functorch.config.save_config()
    parts = compiler_changes.parts(describer) | _pytorch_parts(details, describer)
    if dtensor_settings := process_groups.dtensor_settings():
        parts |= describer.part("DTensor's current mesh or mode", dtensor_settings)
    return parts | switch_parts(describer) | toolchain.build_parts()


def _shared_parts(
    graph: Graph,
    details: Any,
    gm: Any,
    inputs: Sequence[Any],
    describer: Describer,
    layer_parts: Parts,
) -> Parts:
    collectives.check_ranks_are_independent()
    sizes = [size for size in inputs if isinstance(size, torch.SymInt)]
    graph.hints = [size.node.hint for size in sizes if size.node.hint is not None]
    graph.symbols = [str(size) for size in sizes]
    for size in sizes:
        describer.symbolic(size)  # numbers the symbols in the order of the inputs
    if attention := attention_order.dependency_of(gm):
        attention_order.resolve(attention)  # the switches then hold the settled order
    walk = Walk(graph, describer)
    code = walk.parts(gm)
    # A subclass's code is met among the inputs, and may read their offsets as well.
    plain = all(
        not isinstance(x, torch.Tensor) or isinstance(x, torch._subclasses.FakeTensor)
        for x in inputs
    )
    traces_user_code = describer.met_user_code or bool(describer.operators) or not plain
    offsets_matter = walk.reads_offsets or (describer.before_tracing and traces_user_code)
    parts = input_parts(inputs, describer, offsets_matter=offsets_matter) | code | layer_parts
    parts |= guard_parts(inputs, describer)
    if describer.before_tracing:
        graph.shared_storage = shared_storage_parts(inputs, describer)
    parts |= compiler_changes.parts(describer)
    parts |= _pytorch_parts(details, describer) | switch_parts(describer)
    parts |= artifact_users.guard_parts()
    parts |= operator_rules.reached_parts(describer) | toolchain.build_parts()
    parts |= process_groups.parts(graph.groups) | collectives.rank_parts(graph.groups)
    # What names a group in a way of its own cannot be given another name on loading.
    if describer.met_groups or (describer.before_tracing and traces_user_code):
        parts |= process_groups.name_parts(graph.groups)
    graph.watched = describer.watched
    graph.keyed = {f"operator {name}" for name in describer.operators}
    if attention:
        graph.keyed.add(attention)
    if describer.met_cpu:
        graph.keyed.add(HOST)
        parts |= toolchain.host_parts()
    return parts


def _pytorch_parts(details: Any, describer: Describer) -> Parts:
    parts: Parts = {}
    for name, value in vars(details).items():
        if name in _OPTION_TABLES:
            options = pickle.loads(value) if isinstance(value, bytes) else value
            parts |= option_parts(_OPTION_TABLES[name], options, describer)
        elif name not in _REPLACED:
            parts |= value_part(_RENAMED.get(name, f"PyTorch's {name}"), value, describer)
    return parts
