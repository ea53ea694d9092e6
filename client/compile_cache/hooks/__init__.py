"""The only code that knows PyTorch's private API: one seam a file.

A hook's `install(module)` runs as soon as `module` has been imported. The rest of PyTorch may be
half imported then, so it may touch only what that module has itself imported.
"""

import functools
import sys
from types import ModuleType

from wrapt import register_post_import_hook

from compile_cache import shortcuts

_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"
_RUNTIME_WRAPPERS = "torch._functorch._aot_autograd.runtime_wrappers"

# Each hook's file, and the modules that it is installed on.
HOOKS = {
    "operator_registry": ("torch.library",),
    "operator_reach": ("torch._ops",),
    "dynamo_skip": ("torch._dynamo.trace_rules",),
    "dynamo_names": ("torch._dynamo.symbolic_convert",),
    # No layer needs it: without it, the prefetch starts at the first lookup.
    "early_start": ("torch.version", "torch._dynamo.config"),
    "watch_reads": ("torch._dynamo",),
    "watch_calls": ("torch._dynamo",),
    "watch_output": ("torch._dynamo",),
    "watch_execution": ("torch._dynamo",),
    "watch_sets": ("torch._dynamo",),
    "frame_cache": ("torch._dynamo.convert_frame",),
    "light_compile": ("torch._dynamo",),
    "light_loading": (_CODECACHE,),
    "source_hash": (_CODECACHE,),
    "wrapper_bytecode": ("torch._inductor.runtime.compile_tasks",),
    "triton_kernels": ("triton.compiler.compiler",),
    "triton_helpers": ("triton.runtime.build",),
    "triton_bundle": ("torch._inductor.triton_bundler",),
    # No layer needs it: without it, each compile worker is a client in its own right.
    "triton_workers": ("torch._inductor.async_compile",),
    # No layer needs it: without it, a short job waits at its exit for workers to start.
    "idle_workers": ("torch._inductor.async_compile",),
    "autotune_triton": ("triton.runtime.autotuner",),
    "autotune_kernels": ("torch._inductor.runtime.triton_heuristics",),
    "autotune_algorithms": (_CODECACHE,),
    "autotune_padding": ("torch._inductor.fx_passes.pad_mm",),
    "compiler_tables": ("torch._inductor.decomposition", "torch._inductor.lowering"),
    "change_reach": ("torch._dynamo.bytecode_transformation",),
    # No layer needs it: without it, what a job exports serves no machine that lacks the client.
    "exported_artifacts": ("torch.compiler._cache",),
    "damaged_files": (_CODECACHE,),
    "isa_probe": ("torch._inductor.cpu_vec_isa",),
    "shape_profiles": ("torch._dynamo.pgo",),
    "cpp_header": (_CODECACHE,),
    "cpp_kernels": (_CODECACHE,),
    "aoti_objects": (_CODECACHE,),
    "frozen_weights": (_CODECACHE,),
    "candidates": (_CODECACHE,),
    "fx_cache": (_CODECACHE,),
    "fx_compile": ("torch._inductor.compile_fx",),
    "aot_cache": (_AUTOGRAD_CACHE,),
    "aot_cacheability": (_AUTOGRAD_CACHE, "torch._ops"),
    "aot_compile": ("torch._dynamo.backends.common",),
    "ddp_buckets": (_RUNTIME_WRAPPERS, "torch._dynamo.backends.distributed"),
    # No layer needs it: without it, a graph is stored only once its backward has compiled.
    "lazy_backward": (_RUNTIME_WRAPPERS,),
}

# No layer needs these: they only save time. They alone would act with the cache off.
SHORTCUTS = (
    *("dynamo_names", "early_start", "light_compile", "light_loading"),
    *("source_hash", "wrapper_bytecode"),
)

_GRAPH_KEY = (
    "dynamo_skip",
    "operator_registry",
    "operator_reach",
    "change_reach",
    "compiler_tables",
)
_FX = (*_GRAPH_KEY, "candidates", "fx_cache", "fx_compile", "triton_bundle")
# The hooks that each layer cannot be sound without.
LAYERS = {
    "files": ("damaged_files",),
    "isa": ("isa_probe",),
    "profile": ("shape_profiles",),
    "cpp": ("cpp_header", "cpp_kernels"),
    "aoti": ("cpp_header", "aoti_objects"),
    "triton": ("triton_kernels",),
    "triton_helper": ("triton_helpers",),
    "autotune_triton": ("autotune_triton",),
    "autotune_kernels": ("autotune_kernels",),
    "autotune_algorithms": ("autotune_algorithms",),
    "autotune_padding": ("autotune_padding",),
    "fx": _FX,
    "aot": (*_FX, "aot_cache", "aot_cacheability", "aot_compile", "ddp_buckets"),
    # Only what loading needs, which spares importing the compiler: storing needs "aot" to work.
    "frame": (
        *("dynamo_skip", "operator_registry", "change_reach", "frame_cache"),
        *("watch_reads", "watch_calls", "watch_output", "watch_execution", "watch_sets"),
        *("candidates", "fx_cache", "triton_bundle", "aot_cache"),
    ),
}

# Each hook that could not be installed or has failed since, and why.
broken: dict[str, Exception] = {}
# Those that could not be installed. Their patches are undone.
withdrawn: set[str] = set()
# Modules that were in use before the client was turned on.
imported_early: set[str] = set()


@functools.cache
def install() -> None:
    for hook, modules in HOOKS.items():
        for name in modules:
            if name in sys.modules:
                imported_early.add(name)
            register_post_import_hook(functools.partial(_install, hook), name)


def _install(hook: str, module: ModuleType) -> None:
    if hook not in withdrawn and (hook not in SHORTCUTS or shortcuts.are_on()):
        from compile_cache.hooks import seams

        seams.install(hook, module)


def layers_needing(hook: str) -> list[str]:
    return [layer for layer, needed in LAYERS.items() if hook in needed]
