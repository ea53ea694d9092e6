"""Lists every hook, and remembers which of them have failed in this process."""


class Hook:
    """Names the modules that a hook patches, and the layers that turn off if it fails."""

    def __init__(self, *modules: str, layers: str = "", is_shortcut: bool = False) -> None:
        self.modules = modules
        self.layers = layers.split()
        # A shortcut only makes a start faster, and COMPILE_CACHE_SHORTCUTS turns it off.
        self.is_shortcut = is_shortcut


_DYNAMO = "torch._dynamo"
_CODECACHE = "torch._inductor.codecache"
_ASYNC_COMPILE = "torch._inductor.async_compile"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_RUNTIME_WRAPPERS = "torch._functorch._aot_autograd.runtime_wrappers"
# A layer imports the modules of all its hooks. So that a hit need not import the compiler, "frame"
# is on only those that loading needs. Storing a frame needs "aot" to work as well.
_GRAPHS, _GRAPHS_AND_FRAMES = "fx aot", "fx aot frame"

# Hooks are named by their modules under `hooks`, and are installed in this order.
HOOKS = {
    "graph_key.operator_registry": Hook("torch.library", layers=_GRAPHS_AND_FRAMES),
    "graphs.operator_reach": Hook("torch._ops", layers=_GRAPHS),
    "dynamo_skip": Hook("torch._dynamo.trace_rules", layers=_GRAPHS_AND_FRAMES),
    "startup.dynamo_names": Hook("torch._dynamo.symbolic_convert", is_shortcut=True),
    "startup.early_start": Hook("torch.version", "torch._dynamo.config", is_shortcut=True),
    "startup.import_collection": Hook(
        "torch.version", "torch", "torch._dynamo.config", _DYNAMO, is_shortcut=True
    ),
    "startup.operator_sources": Hook("torch._library.utils", is_shortcut=True),
    "startup.cpp_paths": Hook("torch._inductor.cpp_builder", is_shortcut=True),
    "startup.quick_exit": Hook(_DYNAMO, is_shortcut=True),
    "frames.record.watch_reads": Hook(_DYNAMO, layers="frame"),
    "frames.record.watch_calls": Hook(_DYNAMO, layers="frame"),
    "frames.record.watch_output": Hook(_DYNAMO, layers="frame"),
    "frames.record.watch_execution": Hook(_DYNAMO, layers="frame"),
    "frames.record.watch_sets": Hook(_DYNAMO, layers="frame"),
    "frames.record.watch_optimizers": Hook(_DYNAMO, layers="frame"),
    "frames.frame_cache": Hook("torch._dynamo.convert_frame", layers="frame"),
    # Without it, `aot_compile` traces, and its graphs can still hit.
    "frames.ahead_of_time": Hook("torch._dynamo.aot_compile"),
    # Without it, compiled autograd's frames hit only after a run that hit on the forward graphs.
    "frames.node_names": Hook("torch._dynamo.compiled_autograd"),
    "startup.light_compile": Hook(_DYNAMO, is_shortcut=True),
    "startup.light_loading": Hook(_CODECACHE, is_shortcut=True),
    "startup.source_hash": Hook(_CODECACHE, is_shortcut=True),
    "graphs.wrapper_bytecode": Hook("torch._inductor.runtime.compile_tasks", is_shortcut=True),
    "triton.kernels": Hook("triton.compiler.compiler", layers="triton"),
    "triton.helpers": Hook("triton.runtime.build", layers="triton_helper"),
    # Without it, each compile worker is a client in its own right.
    "triton.workers": Hook(_ASYNC_COMPILE),
    "triton.idle_workers": Hook(_ASYNC_COMPILE),
    "autotune.triton_autotuner": Hook("triton.runtime.autotuner", layers="autotune_triton"),
    "autotune.kernels": Hook(
        "torch._inductor.runtime.triton_heuristics", layers="autotune_kernels"
    ),
    "autotune.algorithms": Hook(_CODECACHE, layers="autotune_algorithms"),
    "autotune.padding": Hook("torch._inductor.fx_passes.pad_mm", layers="autotune_padding"),
    "graph_key.compiler_tables": Hook(
        "torch._inductor.decomposition", "torch._inductor.lowering", layers=_GRAPHS
    ),
    "graph_key.change_reach": Hook(
        "torch._dynamo.bytecode_transformation", layers=_GRAPHS_AND_FRAMES
    ),
    "graphs.exported_artifacts": Hook("torch.compiler._cache"),
    "damaged_files": Hook(_CODECACHE, layers="files"),
    "cpp.missing_compiler": Hook("torch._inductor.cpp_builder"),
    "cpp.isa_probe": Hook("torch._inductor.cpu_vec_isa", layers="isa"),
    "profiles.pgo": Hook("torch._dynamo.pgo", layers="profile"),
    # Without it, a warm machine understates the time that it saved.
    "cpp.header_time": Hook(_CODECACHE),
    "cpp.precompiled_header": Hook(_CODECACHE, layers="cpp aoti"),
    "cpp.kernels": Hook(_CODECACHE, layers="cpp"),
    "cpp.aoti_objects": Hook(_CODECACHE, layers="aoti"),
    "graphs.frozen_weights": Hook(_CODECACHE),
    "graphs.candidates": Hook(_CODECACHE, layers=_GRAPHS_AND_FRAMES),
    "graphs.fx_cache": Hook(_CODECACHE, layers=_GRAPHS_AND_FRAMES),
    "triton.bundle": Hook("torch._inductor.triton_bundler", layers=_GRAPHS_AND_FRAMES),
    "graphs.fx_compile": Hook("torch._inductor.compile_fx", layers=_GRAPHS),
    "graphs.aot_cache": Hook(_AUTOGRAD_CACHE, layers="aot frame"),
    "graphs.aot_cacheability": Hook(_AUTOGRAD_CACHE, "torch._ops", layers="aot"),
    "graphs.aot_compile": Hook("torch._dynamo.backends.common", layers="aot"),
    "graphs.ddp_buckets": Hook(
        _RUNTIME_WRAPPERS, "torch._dynamo.backends.distributed", layers="aot"
    ),
    # Without it, a graph is stored only once its backward has compiled.
    "graphs.lazy_backward": Hook(_RUNTIME_WRAPPERS),
    "graphs.rank_sync": Hook("torch._functorch.partitioners"),
    "vllm.plug_ins": Hook("vllm.plugins", layers="model_info"),
    "vllm.model_info": Hook("vllm.model_executor.models.registry", layers="model_info"),
    "vllm.models": Hook("vllm.compilation.decorators"),
}

# This maps each hook that could not be installed, or has failed since, to the error.
broken: dict[str, Exception] = {}
# These hooks could not be installed, and their patches are undone.
withdrawn: set[str] = set()
# These modules were in use before the client was turned on.
imported_early: set[str] = set()


def is_shortcut(hook: str) -> bool:
    return hook in HOOKS and HOOKS[hook].is_shortcut


def layers_needing(hook: str) -> list[str]:
    return HOOKS[hook].layers if hook in HOOKS else []
