"""Lists the sections of each graph layer's key. Nothing here changes the graph or the process.

A key starts from the hash details that PyTorch gathers for its own, so that whatever a release adds
there is keyed too. The graph and its inputs are described afresh, and then comes what PyTorch
leaves out.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import remedies, toolchain
from compile_cache.hooks.graph_key import (
    attention_order,
    collectives,
    compiler_changes,
    graph_inputs,
    hash_details,
    home_gpu,
    operator_rules,
    process_groups,
)
from compile_cache.hooks.graph_key.dependencies import GPU_INDEX, HOST
from compile_cache.hooks.graph_key.graph_walk import Walk
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graph_key.switches import option_parts, switch_parts
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.key import merged
from compile_cache.keys.ownership import holds_user_code
from compile_cache.protocol.parts import Parts

# These fields of AOTConfig are labels, or callables that are keyed apart.
_NOT_SETTINGS = (
    "fw_compiler bw_compiler inference_compiler partition_fn decompositions aot_id cache_info"
    " aot_autograd_arg_pos_to_source precompile_backend_id enable_log".split()
)


def aot_key(
    details: Any,
    inputs: Sequence[Any],
    backend: Mapping[str, Any],
    backend_name: str,
    *,
    is_ddp_bucket: bool,
) -> GraphKey:
    for name in ("fw_compiler", "partition_fn"):
        if holds_user_code(getattr(backend.get(name), "compiler_fn", backend.get(name))):
            raise Bypass(
                f"the backend's {name} is the program's own, and a hit would not call it",
                f"Nothing. {remedies.STEPS_DOWN}",
            )
    describer = Describer(
        before_tracing=True,
        decompositions=backend.get("decompositions"),
        gpu=home_gpu.among(inputs),
    )
    gm, config = details.gm, details.aot_config
    held = (*gm.named_parameters(remove_duplicate=False), *gm.named_buffers(remove_duplicate=False))
    describer.lifted = {id(tensor): position for position, (_, tensor) in enumerate(held)}
    names = [field.name for field in dataclasses.fields(config) if field.name not in _NOT_SETTINGS]
    own = merged(
        option_parts("the AOTAutograd setting", {n: getattr(config, n) for n in names}, describer),
        {"being a DDP bucket": str(is_ddp_bucket)},
        describer.part("the CUDA graph annotation", gm.meta.get("cudagraph_annotation")),
        _dtensor_parts(describer),
        {"the backend": backend_name},
    )
    return _graph_key(details, gm, inputs, describer, own)


def fx_key(details: Any, gm: Any, inputs: Sequence[Any], *, is_backward: bool) -> GraphKey:
    describer = Describer(before_tracing=False, gpu=home_gpu.among(inputs))
    own = merged(
        _donated_parts(describer) if is_backward else {},
        describer.part("RNG functionalization", torch._functorch.config.functionalize_rng_ops),
    )
    return _graph_key(details, gm, inputs, describer, own)


def _graph_key(
    details: Any, gm: Any, inputs: Sequence[Any], describer: Describer, of_the_layer: Parts
) -> GraphKey:
    """Joins the sections. Their order matters, as each depends on what the describer has met."""
    collectives.check_ranks_are_independent()
    sizes = [size for size in inputs if isinstance(size, torch.SymInt)]
    for size in sizes:
        describer.symbolic(size)  # numbers the symbols in the order of the inputs
    walk = Walk(gm, describer)
    # A subclass's code is met among the inputs, and may read their offsets as well.
    traces_user_code = describer.before_tracing and bool(
        describer.met_user_code or describer.operators or graph_inputs.has_subclass(inputs)
    )
    with_offsets = walk.reads_offsets or traces_user_code
    parts = merged(
        graph_inputs.input_parts(inputs, describer, with_offsets=with_offsets),
        walk.parts,
        of_the_layer,
        graph_inputs.guard_parts(inputs, describer),
        compiler_changes.parts(describer),
        hash_details.parts(details, describer),
        switch_parts(describer),
        _shape_env_parts(),
        operator_rules.reached_parts(describer),
        toolchain.build_parts(),
        process_groups.parts(walk.groups),
        collectives.rank_parts(walk.groups),
        # Code that finds a group by itself cannot be rebound on loading, so the names are keyed.
        process_groups.name_parts(walk.groups) if describer.met_groups or traces_user_code else {},
        toolchain.host_parts() if describer.met_cpu else {},
    )
    # Traced code could read the index from a device, and leave no sign of that in this graph.
    may_see_index = walk.names_a_gpu or describer.may_tell_gpus
    is_pinned = bool(describer.met_gpus) and (
        may_see_index or describer.met_gpus != {describer.gpu}
    )
    parts |= home_gpu.parts(describer.gpu) if is_pinned else {}
    covered = [f"operator {name}" for name in describer.operators]
    covered += [GPU_INDEX] * is_pinned
    covered += attention_order.dependency_of(gm) or "", HOST if describer.met_cpu else ""
    return GraphKey(
        before_tracing=describer.before_tracing,
        parts=parts,
        decompositions=describer.decompositions,
        groups=walk.groups,
        gpu=describer.gpu,
        hints=[size.node.hint for size in sizes if size.node.hint is not None],
        symbols=list(map(str, sizes)),
        covered=frozenset(filter(None, covered)),
        watched=describer.watched,
        shared_storage=graph_inputs.shared_storage_parts(inputs, describer),
        has_rank=describer.met_groups,
        has_storage_offsets=with_offsets and any(isinstance(x, torch.Tensor) for x in inputs),
        code_digests=walk.digests,
        pytorch_fields=hash_details.plain_fields(details),
        attention_order=attention_order.present(),
    )


def ambient_key(describer: Describer, of_the_frame: Parts) -> GraphKey:
    """Adds to a frame's parts all of a graph's key that does not come from the graph."""
    collectives.check_ranks_are_independent()
    details = hash_details.of_no_graph()
    parts = merged(
        of_the_frame,
        compiler_changes.parts(describer),
        hash_details.parts(details, describer),
        _dtensor_parts(describer),
        switch_parts(describer),
        toolchain.build_parts(),
    )
    return GraphKey(
        before_tracing=True,
        parts=parts,
        gpu=describer.gpu,
        watched=describer.watched,
        pytorch_fields=hash_details.plain_fields(details),
        attention_order=attention_order.present(),
    )


def _dtensor_parts(describer: Describer) -> Parts:
    settings = process_groups.dtensor_settings()
    return describer.part("DTensor's current mesh or mode", settings) if settings else {}


def _donated_parts(describer: Describer) -> Parts:
    """Keys the donated buffers, as a backward that overwrites them cannot serve `retain_graph`."""
    donated = torch._inductor.utils.get_donated_idxs()
    return describer.part("the set of donated buffers", donated or [])


def _shape_env_parts() -> Parts:
    """Keys a replaced ShapeEnv. vLLM drops shape guards, so its entries must not reach others."""
    shapes = torch._inductor.codecache.FxGraphCache._get_shape_env()
    if shapes is None or isinstance(shapes, torch.fx.experimental.symbolic_shapes.ShapeEnv):
        return {}
    return {"what checks shape guards": type(shapes).__qualname__}
