"""Lets a job that hit still compile a backward graph of its own, from torch 2.12.

Torch 2.11 to 2.16 save a training graph only once its backward has compiled
(https://github.com/pytorch/pytorch/pull/126999), and a hit is stuck with that backward. With the
backward's graph and the sizes of its inputs, a hit can compile it lazily again. That serves a job
whose backward never runs, so that its entry is stored at exit without one, and a job that sets
`retain_graph`, and so cannot use a backward with donated buffers.
"""

import copy
import functools
import pickle
import sys
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import compat, compiling, patching
from compile_cache.hooks.graphs import entry_pickle, gpu_rebinding, plain_graphs
from compile_cache.hooks.graphs.graph import AotGraph

# An entry has this in place of the key of its compiled backward.
NOT_COMPILED = "backward not compiled"
INPUTS = "backward-inputs.pickle"


class Placeholder:
    """Stands in for the compiled backward when PyTorch saves or loads the entry."""

    _fx_graph_cache_key = NOT_COMPILED
    _time_taken_ns = 0

    def post_compile(self, *args: Any) -> None:
        """There is nothing to prepare."""

    def __call__(self, *args: Any) -> Any:
        raise patching.SeamChanged("a backward that was never compiled was called")


def install(module: ModuleType) -> None:
    compiler = patching.expect(module, "_AutogradBackwardCompiler")
    info = ("self", "bw_module", "placeholder_list", "saved_context", "saved_compile_context")
    patching.expect(module.AutogradLazyBackwardCompileInfo, "__init__", *info)
    patching.expect(compiler, "get_or_compile", "self", "saved_tensors_use_once")
    patching.wrap(compiler, "get_or_compile", _get_or_compile)
    patching.wrap(compiler, "__init__", _init)


def _init(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    graph = compiling.innermost(AotGraph)
    if graph is None or graph.lookup.key is None:
        return
    graph.may_compile_backward = True
    if graph.offered:
        candidate, entry = graph.offered
        if inputs := candidate.files.get(INPUTS):
            move = gpu_rebinding.needed_for(candidate.manifest.details, graph.key.gpu)
            self.is_placeholder = entry.compiled_bw.fx_graph_cache_info[0] == NOT_COMPILED
            self.make_lazy = functools.partial(
                _make_lazy,
                inputs=entry_pickle.loads(inputs, [], move.loaders if move else {}),
                bw_compiler=graph.backend["bw_compiler"],
                traced_code=torch._guards.TracingContext.get().traced_code[:],
                compile_context=torch._guards.CompileContext.try_get(),
            )
    elif self.try_save_cache_entry and not (graph.expected or graph.is_bundled):
        with graph.lookup.storing():
            info = self.lazy_backward_info
            if plain_graphs.survives_pickling(info.bw_module, info.placeholder_list):
                graph.files[INPUTS] = pickle.dumps(
                    plain_graphs.outline_inputs(info.placeholder_list)
                )
                graph.lookup.session.at_exit[graph] = functools.partial(
                    _store_without_backward, graph, self
                )


def _store_without_backward(graph: AotGraph, compiler: Any) -> None:
    if hasattr(sys, "last_value"):  # the job crashed, perhaps just before its backward
        return
    info = compiler.lazy_backward_info
    with graph.lookup.storing(), torch._guards.tracing(info.saved_context):
        # The graph is copied, because saving strips it and the backward may yet run.
        module = copy.deepcopy(info.bw_module)
        compiler.try_save_cache_entry(
            Placeholder(), module, compiler.fw_metadata, compiler.aot_config
        )


def _get_or_compile(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if make_lazy := vars(self).pop("make_lazy", None):
        used_once = args[0] if args else kwargs["saved_tensors_use_once"]
        overwrites_kept = self.fw_metadata.bw_donated_idxs and not used_once
        if self.is_placeholder or overwrites_kept:
            torch._dynamo.disable(make_lazy)(self)
    return original(self, *args, **kwargs)


def _make_lazy(
    compiler: Any, *, inputs: Any, bw_compiler: Any, traced_code: list[Any], compile_context: Any
) -> None:
    from torch._functorch._aot_autograd.runtime_wrappers import AutogradLazyBackwardCompileInfo
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
    module = compiler.lazy_backward_info.bw_module_fn()
    placeholders = plain_graphs.propagate(module, inputs, mode)
    context = torch._guards.TracingContext(mode)
    context.fw_metadata = compiler.fw_metadata
    context.traced_code = traced_code
    compiler.lazy_backward_info = AutogradLazyBackwardCompileInfo(
        module, placeholders, context, compile_context
    )
    compat.set_bw_compiler(compiler, bw_compiler)
    compiler.compiled_bw = None
