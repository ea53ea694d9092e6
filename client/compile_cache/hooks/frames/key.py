"""Makes a frame's key from its code, a sketch of its arguments, and the state of PyTorch.

The sketch only keeps unlike calls apart, so that a key has few variants. What makes a variant
right is its digests.
"""

import json
import sys
import types
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from compile_cache.hooks.frames import backends
from compile_cache.hooks.frames.check import dynamism
from compile_cache.hooks.frames.check.identities import (
    code_digest,
    shadowed_builtins,
    without_resume_numbers,
)
from compile_cache.hooks.frames.entry import FORMAT
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.graph_key import home_gpu, process_groups, sections
from compile_cache.hooks.graph_key.key import GraphKey
from compile_cache.hooks.graph_key.switches import option_parts, options_of
from compile_cache.hooks.graph_key.values import Describer
from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.key import merged, opaque
from compile_cache.protocol.parts import Parts

_SKETCHED_ITEMS = 16
_SKETCHED_DEPTH = 2
_SKETCHED_MODULES = 16
_SPELLED_LENGTH = 120
_PATH_OPTIONS = ("base_dir", "debug_dir_root")
_GLOBAL_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def of(frame: Frame) -> GraphKey:
    """Returns the frame's key. The options of its backend must be in force."""
    describer, shapes = Describer(before_tracing=True, gpu=frame.gpu), torch.fx.experimental._config
    own = merged(
        _function_parts(frame),
        _argument_parts(frame),
        _process_parts(describer),
        option_parts("the Dynamo option", _options(torch._dynamo.config), describer),
        option_parts("the compiler option", _options(torch.compiler.config), describer),
        option_parts("the symbolic shapes option", _options(shapes), describer),
        _ddp_parts(frame.ddp_optimizer) if frame.ddp_optimizer else {},
        backends.parts(frame),
        {"being compiled ahead of time": "True"} if frame.is_ahead_of_time else {},
    )
    return sections.ambient_key(describer, own)


def _function_parts(frame: Frame) -> Parts:
    code = frame.code
    return {
        "the frame format": FORMAT,
        "the function's code": code_digest(code),
        "the function's package": str(frame.globals.get("__package__") or None),
        "the list of hidden builtins": str(shadowed_builtins(code, frame.globals)),
        "the stolen arguments": str(
            torch._dynamo.utils.get_locals_to_steal(frame.locals.get("self"))
        ),
        "fullgraph": str(frame.one_graph),
        "error_on_graph_break": str(torch._dynamo.utils._get_error_on_graph_break()),
    }


def _ddp_parts(optimizer: Any) -> Parts:
    return {"DDP's bucket sizes": f"{optimizer.first_bucket_cap}, {optimizer.bucket_bytes_cap}"}


def _options(config: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in options_of(config).items()
        if name not in _PATH_OPTIONS and not name.startswith(("job_id", "pgo_"))
    }


def _process_parts(describer: Describer) -> Parts:
    state = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    del state["num_threads"]  # a graph with host code depends on it; a GPU's does not
    found = {f"PyTorch's global {name}": str(value) for name, value in state.items()}
    modes = torch.overrides._get_current_function_mode_stack()
    found["the default devices"] = str([describer.device(mode.device) for mode in modes])
    modules = torch.nn.modules.module
    counts = [len(getattr(modules, f"_global_{name}")) for name in _GLOBAL_HOOKS]
    found["the numbers of global module hooks"] = str(counts)
    autograd = torch._dynamo.compiled_autograd
    if autograd.in_compiled_autograd_region or autograd.compiled_autograd_enabled:
        found["compiled autograd"] = "running" if autograd.in_compiled_autograd_region else "on"
    if process_groups.has_rng_tracker():
        found["DTensor's RNG tracker"] = "made"
    if torch.cuda.is_initialized():
        found["the current GPU"] = describer.device(
            torch.device("cuda", torch.cuda.current_device())
        )
    return found


def _argument_parts(frame: Frame) -> Parts:
    with torch._C.DisableTorchFunction():
        tensors = dict(pair for k, v in frame.locals.items() for pair in _tensors(v, f"L[{k!r}]"))
        with_shapes = not dynamism.may_vary(frame, tensors)
        found: Parts = {}
        for name, value in frame.locals.items():
            if _is_module(value):
                found |= _module_parts(name, value, frame.code.co_names)
            else:
                found[f"the argument {name}"] = _sketch(value, frame.gpu, with_shapes=with_shapes)
        # Kernels are tuned for these, and such a function is never compiled again for others.
        if frame.is_ahead_of_time:
            found["the sizes of the example inputs"] = str(
                [[*x.shape] for x in tensors.values()][:_SKETCHED_ITEMS]
            )
        return found


def _is_sketched(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and not value.is_nested


def _items(value: Any, depth: int) -> list[tuple[Any, Any]] | None:
    if type(value) not in (tuple, list, dict) or depth == _SKETCHED_DEPTH:
        return None
    return list(islice(value.items() if type(value) is dict else enumerate(value), _SKETCHED_ITEMS))


def _tensors(value: Any, source: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yields the tensors in a sketch, each with the name that Dynamo gives to its source."""
    if _is_sketched(value):
        yield source, value
    for at, item in _items(value, depth) or ():
        yield from _tensors(item, f"{source}[{at!r}]" if type(at) in ATOMS else "", depth + 1)


def _sketch(value: Any, gpu: int | None, *, with_shapes: bool, depth: int = 0) -> str:
    kind = type(value)
    if _is_sketched(value):
        is_marked = any(name.startswith("_dynamo_") for name in vars(value))
        is_static = with_shapes and not is_marked
        shape = list(value.shape) if is_static else f"with dynamic sizes in {value.dim()}D"
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{dtype} {shape} on {home_gpu.spell(value.device, gpu)}"
    if (items := _items(value, depth)) is not None:
        sketches = (
            _sketch(item, gpu, with_shapes=with_shapes, depth=depth + 1) for _, item in items
        )
        return f"({', '.join(sketches)})"
    if kind is types.MethodType:
        return _sketch(value.__self__, gpu, with_shapes=with_shapes)
    if kind is types.FunctionType:
        return f"{value.__module__}.{without_resume_numbers(value.__qualname__)}"
    if _is_module(value):
        modules = list(torch.nn.Module.modules(value))
        return f"{_outline(modules)} with training {_mode(modules)}"
    return f"a {kind.__qualname__}"


def _is_module(value: Any) -> bool:
    return issubclass(type(value), torch.nn.Module) and "_modules" in vars(value)


def _module_parts(name: str, model: Any, written: tuple[str, ...]) -> Parts:
    """Gives a part to each submodule that the code names, so that a miss can say which changed."""
    parts: Parts = {}
    unnamed, modules = [model], [model]
    for attribute, child in model._modules.items():
        within = list(torch.nn.Module.modules(child)) if child is not None else []
        modules += within
        if within and attribute in written and len(parts) < _SKETCHED_MODULES:
            parts[f"the module {name}.{attribute}"] = _outline(within)
        else:
            unnamed += within
    return parts | {f"the argument {name}": _outline(unnamed), f"{name}.training": _mode(modules)}


def _mode(modules: list[Any]) -> str:
    modes = [module.training for module in modules]
    return str(bool(modes[0])) if len(set(modes)) == 1 else f"mixed ({_short(modes)})"


def _outline(modules: list[Any]) -> str:
    outline = []
    lazy = sys.modules["torch.nn.parameter"].UninitializedTensorMixin
    for module in modules:
        weights = {name: held for name, held in module._parameters.items() if held is not None}
        if any(isinstance(weight, lazy) for weight in weights.values()):
            raise frame_bypass(Refusal.LAZY_MODULE)
        spelled = (
            # Another name might have been made from a secret.
            f"{name if name in ('weight', 'bias') else 'parameter'} {held.dtype} {[*held.shape]}"
            for name, held in weights.items()
        )
        outline.append(f"{type(module).__name__}({', '.join(spelled)})".replace("torch.", ""))
    if len(outline) == 1 and len(outline[0]) <= _SPELLED_LENGTH:
        return f"a {outline[0].removesuffix('()')}"
    return f"a {type(modules[0]).__qualname__} of {len(outline)} modules ({_short(outline)})"


def _short(value: Any) -> str:
    return opaque(repr(value))[1:9]
