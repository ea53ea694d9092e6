"""Makes key parts for the process-wide switches that tracing and lowering read."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

import torch

from compile_cache.hooks.graph_key import attention_order, frameworks, gpu_key
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.keys.ownership import attribute_at, is_fixed_module
from compile_cache.protocol.parts import Parts

# These are paths under `torch`. Those that a release lacks, or refuses to read, are left out.
_SWITCHES = """
    backends.cuda.flash_sdp_enabled backends.cuda.mem_efficient_sdp_enabled
    backends.cuda.math_sdp_enabled backends.cuda.cudnn_sdp_enabled
    backends.cuda.fp16_bf16_reduction_math_sdp_allowed _C._get_overrideable_sdp_enabled
    nn.attention.current_flash_attention_impl
    backends.cuda.matmul.fp32_precision backends.cuda.matmul.allow_fp16_accumulation
    backends.cudnn.enabled backends.cudnn.benchmark backends.cudnn.deterministic
    backends.cudnn.fp32_precision backends.cudnn.conv.fp32_precision
    backends.cudnn.rnn.fp32_precision backends.fp32_precision backends.mkldnn.enabled
    backends.mkldnn.deterministic backends.mkldnn.fp32_precision
    backends.mkldnn.matmul.fp32_precision backends.mkldnn.conv.fp32_precision
    backends.mkldnn.rnn.fp32_precision _C._get_nnpack_enabled backends.quantized.engine
    backends.mha.get_fastpath_enabled backends.opt_einsum.enabled backends.opt_einsum.strategy
    _C._get_blas_preferred_backend _C._get_linalg_preferred_backend
    _C._get_sm_carveout_experimental get_default_dtype
    is_inference_mode_enabled is_anomaly_enabled _C._is_view_replay_enabled
    autograd.forward_ad._current_level _C._functorch.get_dynamic_layer_stack_depth
    _dynamo.config.capture_scalar_outputs _dynamo.config.capture_dynamic_output_shape_ops
    _dynamo.config.numpy_default_float _dynamo.config.numpy_default_int
    _dynamo.config.numpy_default_complex _dynamo.config.use_numpy_random_stream
    _dynamo.config.specialize_float _dynamo.config.fake_tensor_disable_inference_mode
    fx.experimental._config.backed_size_oblivious
    fx.experimental._config.meta_nonzero_assume_all_nonzero
    fx.experimental._config.aggressive_guard_free_semantics
""".split()
# These variables are read where they are used, and so are in none of PyTorch's configs.
_VARIABLES = """
    CUBLAS_WORKSPACE_CONFIG PYTORCH_REORDER_COLLECTIVES_LIMIT PYTORCH_SINK_WAITS_LIMIT
    TORCHINDUCTOR_PATTERN_MATCH_BACKEND TRITON_INTERPRET TRITON_USE_META_WS TRITON_F32_DEFAULT
    TRITON_DEFAULT_FP_FUSION TRITON_DEBUG TORCH_LINEAR_FLATTEN_3D DISABLE_ADDMM_CUDA_LT
""".split()
# These families choose among the libraries' kernels, and each release renames their members.
_VARIABLE_FAMILIES = re.compile(r"(TORCH_CUDNN|TORCH_ROCM|PYTORCH_MIOPEN)_(?!.*(DEBUG|CACHE)).*")
# These options only say where results are kept, who builds them, or what is logged. One turns a
# warning into an error as the graph runs, and follows $CI, so it would keep CI from warming a job.
_INCIDENTAL = re.compile(
    r"""(.*\.)?(
        _?(save|cache)_config_.* | TYPE_CHECKING | (disable|verbose)_progress | .*_verbose | log_.*
        | .*_log_?path | worker_.* | compile_worker_.* | quiesce_.* | developer_warnings | warn_.*
        | .*_warn_limit | file_lock_timeout | cpp_cache_precompile_headers | global_cache_dir | cxx
        | .*remote_.*cache.* | debug_(fusion|partitioner|ir_traceback) | enabled_metric_tables
        | strict_autograd_cache | autograd_cache_.* | torch_compile_graph_format | joint_custom_pass
        | (visualize_)?memory_budget_pareto.* | reorder_for_peak_memory_debug
        | error_on_custom_op_aliasing
    ) | debug""",
    re.VERBOSE,
)
# Any other text may be a secret that came from the environment.
_HARMLESS_TEXT = re.compile(r"[A-Za-z_,-]{0,20}")


def _read(path: str) -> str | None:
    try:
        value = attribute_at(torch, path)
        return None if value is None else str(value() if callable(value) else value)
    except (AttributeError, RuntimeError):
        return None


def switch_parts(describer: Describer) -> Parts:
    parts = {f"torch.{path}": value for path in _SWITCHES if (value := _read(path)) is not None}
    parts["torch.get_default_device"] = describer.device(torch.get_default_device())
    variables = [*_VARIABLES, *filter(_VARIABLE_FAMILIES.fullmatch, os.environ)]
    parts |= {f"${name}": opaque(os.environ[name]) for name in variables if name in os.environ}
    parts |= attention_order.present_parts() | gpu_key.parts()
    if describer.before_tracing:
        # The dtype counts even where autocast is off, as a region in the graph may turn it on.
        for device in torch._C._autocast_supported_devices():
            parts[f"the autocast dtype on {device}"] = str(torch.get_autocast_dtype(device))
        # Modes that PyTorch itself has entered to compile are the same everywhere.
        modes = torch.overrides._get_current_function_mode_stack()
        modes += torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        if own := [mode for mode in modes if not is_fixed_module(type(mode).__module__)]:
            parts |= describer.part("the active torch function or dispatch mode", own)
    return parts


@functools.cache
def _is_incidental(name: str) -> bool:
    return bool(_INCIDENTAL.fullmatch(name))


def options_of(config: Any) -> dict[str, Any]:
    """Returns a config's options, without the deprecated ones, which warn when they are read."""
    return {
        name: getattr(config, name)
        for name, option in config._config.items()
        if not getattr(option, "deprecated", False)
    }


def option_parts(owner: str, options: Mapping[str, Any], describer: Describer) -> Parts:
    parts: Parts = {}
    for name, value in options.items():
        # Leaving None out keeps manifests small.
        if value is not None and not _is_incidental(name):
            parts |= value_part(f"{owner} {name}", name, value, describer)
    return parts


def value_part(subject: str, option: str, value: Any, describer: Describer) -> Parts:
    if type(value) in (bool, int, float) or isinstance(value, torch.dtype):
        return {subject: str(value)}
    if type(value) is str and _HARMLESS_TEXT.fullmatch(value) and option != "cache_key_tag":
        return {subject: repr(value)}
    with frameworks.known():
        return describer.part(subject, value, lenient=True)
