"""Answers Dynamo's request to compile a frame from the cache, or lets it trace and stores that."""

import inspect
from types import ModuleType
from typing import Any

import torch

from compile_cache.collector import collection_paused
from compile_cache.hooks import seams
from compile_cache.hooks.frames import recording

_LEADING = "code globals locals builtins closure compiler_fn one_graph export".split()
_signatures: list[inspect.Signature] = []


def install(module: ModuleType) -> None:
    _signatures.append(inspect.signature(seams.expect(module, "_compile", *_LEADING)))
    seams.wrap(module, "_compile", _compile)


def _compile(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    from compile_cache.hooks.frames.frame import Frame

    given = _signatures[0].bind(*args, **kwargs).arguments
    with collection_paused():  # the first call imports much
        session = seams.session_for("frame") if _is_wanted(given) else None
        if session:
            from compile_cache.hooks.frames.flow import compile_frame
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
        cached=given.get("cache_entries", given["cache_entry"]),
        compile_id=given["compile_id"],
    )
    return compile_frame(
        session, frame, lambda: original(*args, **kwargs), given["convert_frame_box"]
    )


def _is_wanted(given: dict[str, Any]) -> bool:
    """Not for an export, or where PyTorch is about to refuse or explain a recompile."""
    from compile_cache import session

    active = session.current()
    if not (active and active.settings.frames) or given["export"] or given.get("package"):
        return False
    if given.get("frame") is None:
        return False
    dynamo, size = torch._dynamo, given["cache_size"]
    if dynamo.cache_size.exceeds_recompile_limit(size, given["compile_id"])[0]:
        return False
    is_explained = (
        dynamo.config.error_on_recompile
        or given["hooks"].guard_fail_fn
        or dynamo.guards.is_recompiles_enabled()
        or dynamo.guards.is_recompiles_verbose_enabled()
    )
    return not (is_explained and dynamo.cache_size.is_recompilation(size))
