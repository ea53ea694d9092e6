"""A frame's key: its code, a sketch of its arguments, and the state of PyTorch around it.

The sketch only keeps unlike calls apart, so that a key has few variants. What makes a variant
right is its findings.
"""

import json
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from compile_cache import hooks
from compile_cache.hooks import artifact_users, fx_compile
from compile_cache.hooks.frames import checks
from compile_cache.hooks.frames.entry import FORMAT, untraced
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.identities import code_digest, shadowed_builtins
from compile_cache.hooks.keying import graph_key
from compile_cache.hooks.keying.switches import option_parts
from compile_cache.hooks.keying.values import Describer
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

_SKETCHED_ITEMS = 16
_PATH_OPTIONS = ("base_dir", "debug_dir_root")
# Each asks for something that only tracing does.
_DEBUG_OPTIONS = (
    "repro_after replay_record_enabled verify_correctness debug_backend_override"
    " debug_inductor_config_override debug_dynamo_config_override".split()
)
_GLOBAL_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def check_can_skip_tracing(frame: Frame) -> None:
    fx_compile.check_graph_cache_enabled()
    artifact_users.check_not_precompiling()
    if type(frame.backend) is not torch._TorchCompileInductorWrapper:
        raise untraced("the backend is not Inductor")
    for name in _DEBUG_OPTIONS:
        if getattr(torch._dynamo.config, name, None):
            raise untraced(f"the Dynamo option {name} is set", "Unset it.")
    if obstacle := next((name for name, applies in _obstacles(frame) if applies), None):
        raise untraced(obstacle)


def _obstacles(frame: Frame) -> Iterator[tuple[str, Any]]:
    dynamo = torch._dynamo
    yield "a table of this PyTorch's compiler is unknown", "compiler_tables" in hooks.broken
    yield "PyTorch's AOTAutograd cache is off", not torch._functorch.config.enable_autograd_cache
    yield "the job filters its guards", frame.hooks.guard_filter_fn or frame.hooks.guard_export_fn
    yield "the job has a bytecode hook", dynamo.convert_frame._bytecode_hooks
    yield "ranks trace in step", dynamo.distributed.get_compile_pg()
    yield "it is compiled autograd's", dynamo.compiled_autograd.in_compiled_autograd_region
    modes = {type(mode) for mode in torch.overrides._get_current_function_mode_stack()}
    yield "it runs under a torch function mode", modes - {torch.utils._device.DeviceContext}
    yield "it runs under a function transform", torch._C._functorch.peek_interpreter_stack()
    yield "it runs under an FX annotation", torch.fx.traceback.current_meta.get("custom")
    yield "a stance is set", dynamo.eval_frame._stance.stance != "default"
    saved = torch._functorch._aot_autograd.utils
    is_traced = saved.saved_tensors_hooks_are_inlineable(saved.top_saved_tensors_hooks())
    yield "it runs under hooks for saved tensors", is_traced


def parts(frame: Frame, describer: Describer) -> Parts:
    code = frame.code
    found = {
        "the frame format": FORMAT,
        "the function's code": code_digest(code),
        # The rewritten code keeps them, for tracebacks.
        "the function's line numbers": opaque(code.co_linetable),
        "the function's package": str(frame.globals.get("__package__") or None),
        "the list of hidden builtins": str(shadowed_builtins(code, frame.globals)),
        "fullgraph": str(frame.one_graph),
        "error_on_graph_break": str(torch._dynamo.utils._get_error_on_graph_break()),
    }
    found |= _argument_parts(frame) | _process_parts()
    found |= option_parts("the Dynamo option", _options(torch._dynamo.config), describer)
    found |= option_parts("the compiler option", _options(torch.compiler.config), describer)
    shape_options = _options(torch.fx.experimental._config)
    found |= option_parts("the symbolic shapes option", shape_options, describer)
    if optimizer := frame.ddp_optimizer:
        found["DDP's bucket sizes"] = f"{optimizer.first_bucket_cap}, {optimizer.bucket_bytes_cap}"
    with torch._inductor.config.patch(frame.backend.config):
        return found | graph_key.ambient_parts(describer)


def _options(config: Any) -> dict[str, Any]:
    """Reading a deprecated option warns."""
    return {
        name: getattr(config, name)
        for name, option in config._config.items()
        if not getattr(option, "deprecated", False)
        and name not in _PATH_OPTIONS
        and not name.startswith(("job_id", "pgo_"))
    }


def _process_parts() -> Parts:
    state = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    del state["num_threads"]  # a graph with host code depends on it; a GPU's does not
    found = {f"PyTorch's global {name}": str(value) for name, value in state.items()}
    modes = torch.overrides._get_current_function_mode_stack()
    found["the default devices"] = str([mode.device for mode in modes])
    modules = torch.nn.modules.module
    counts = [len(getattr(modules, f"_global_{name}")) for name in _GLOBAL_HOOKS]
    found["the numbers of global module hooks"] = str(counts)
    if torch.cuda.is_initialized():
        found["the current GPU"] = str(torch.cuda.current_device())
    return found


def _argument_parts(frame: Frame) -> Parts:
    may_vary = (
        frame.compile_id.frame_compile_id
        or torch.compiler.config.job_id
        or torch.compiler.config.dynamic_sources
        or not torch._dynamo.config.assume_static_by_default
    )
    return {
        f"the argument {name}": _sketch(value, with_shapes=not may_vary)
        for name, value in frame.locals.items()
    }


def _sketch(value: Any, *, with_shapes: bool, depth: int = 0) -> str:
    kind = type(value)
    if kind in checks.PLAIN_TENSORS and not value.is_nested:
        is_marked = any(name.startswith("_dynamo_") for name in vars(value))
        shape = list(value.shape) if with_shapes and not is_marked else f"in {value.dim()}D"
        return f"{str(value.dtype).removeprefix('torch.')} {shape} on {value.device}"
    if kind in (tuple, list, dict) and depth < 2:
        items = list(value.values() if kind is dict else value)[:_SKETCHED_ITEMS]
        return f"({', '.join(_sketch(x, with_shapes=with_shapes, depth=depth + 1) for x in items)})"
    if kind is types.MethodType:
        return _sketch(value.__self__, with_shapes=with_shapes)
    if kind is types.FunctionType:
        return f"{value.__module__}.{value.__qualname__}"
    if issubclass(kind, torch.nn.Module) and "_modules" in vars(value):
        return f"a {kind.__qualname__} of structure {_structure(value)}"
    return f"a {kind.__qualname__}"


def _structure(model: Any) -> str:
    outline = []
    lazy = sys.modules["torch.nn.parameter"].UninitializedTensorMixin
    for module in torch.nn.Module.modules(model):
        weights = [weight for weight in module._parameters.values() if weight is not None]
        if any(isinstance(weight, lazy) for weight in weights):
            raise untraced("tracing initialises a lazy module", "Call the model once before.")
        outline.append(
            (type(module).__name__, module.training, [(w.shape, w.dtype) for w in weights])
        )
    return opaque(repr(outline))[1:9]
