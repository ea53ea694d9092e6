"""Answers Dynamo's request to compile a frame from the cache, or lets it trace and stores that."""

import inspect
from types import ModuleType
from typing import Any

import torch

from compile_cache.core.session import current as current_session
from compile_cache.hooks import compat, layers, patching
from compile_cache.hooks.frames.frame import Frame
from compile_cache.hooks.frames.record import recording
from compile_cache.hooks.graph_key import change_reach
from compile_cache.hooks.startup.collector import collection_paused

_LEADING = "code globals locals builtins closure compiler_fn one_graph export".split()
_OTHERS = {"hooks", "cache_entry", "cache_size", "frame", "compile_id", "convert_frame_box"}
_signatures: list[inspect.Signature] = []


def install(module: ModuleType) -> None:
    signature = inspect.signature(patching.expect(module, "_compile", *_LEADING))
    if missing := _OTHERS - signature.parameters.keys():
        raise patching.SeamChanged(f"{module.__name__}._compile lacks {', '.join(sorted(missing))}")
    _signatures.append(signature)
    patching.wrap(module, "_compile", _compile)


def _compile(original: patching.Original, *args: Any, **kwargs: Any) -> Any:
    change_reach.give_up()
    bound = _signatures[0].bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    with collection_paused():  # the first call imports much
        session = layers.session_for("frame") if _is_wanted(given) else None
        if session:
            from compile_cache.hooks.frames.flow import compile_frame
            from compile_cache.hooks.frames.load.loading import install as install_frame
    if session is None:
        with recording.into(None):
            return original(*args, **kwargs)
    frame = Frame(
        code=given["code"],
        globals=given["globals"],
        locals=given["locals"],
        closure=given["closure"],
        compiler=given["compiler_fn"],
        one_graph=given["one_graph"],
        hooks=given["hooks"],
        cached=compat.cache_entries(given),
        compile_id=given["compile_id"],
        dynamo_frame=given["frame"],
        box=given["convert_frame_box"],
    )
    return compile_frame(session, frame, lambda: original(*args, **kwargs), install_frame)


def _is_wanted(given: dict[str, Any]) -> bool:
    active = current_session()
    if not active or active.settings.frames is False or given["export"] or given.get("package"):
        return False
    try:
        return given["frame"] is not None and not _is_left_to_pytorch(given)
    except (AttributeError, TypeError) as error:  # a PyTorch that decides this in another way
        active.warn(error)
        return False


def _is_left_to_pytorch(given: dict[str, Any]) -> bool:
    """Tells whether Dynamo is about to refuse or explain a recompile."""
    dynamo, size = torch._dynamo, given["cache_size"]
    if dynamo.cache_size.exceeds_recompile_limit(size, given["compile_id"])[0]:
        return True
    is_explained = (
        dynamo.config.error_on_recompile
        or given["hooks"].guard_fail_fn
        or dynamo.guards.is_recompiles_enabled()
        or dynamo.guards.is_recompiles_verbose_enabled()
    )
    return bool(is_explained and dynamo.cache_size.is_recompilation(size))
