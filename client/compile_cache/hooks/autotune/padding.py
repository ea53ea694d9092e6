"""Shares whether padding a matrix product is faster, which Inductor benchmarks in every mode."""

import functools
from types import ModuleType
from typing import Any

import torch
from msgspec import Struct

from compile_cache.core.choice import Choice
from compile_cache.core.session import Session
from compile_cache.hooks import cache_switches, layers, patching
from compile_cache.hooks.autotune import device_key
from compile_cache.protocol.parts import Parts

_LAYER = "autotune_padding"


class Padding(Struct):
    is_faster: bool


def install(module: ModuleType) -> None:
    patching.wrap(module, "is_padded_faster", _is_padded_faster)
    patching.wrap(module, "get_cached_should_pad", _get_cached_should_pad)


@functools.cache
def _answers(session: Session) -> dict[str, bool | Choice[Padding, bool]]:
    """Maps each of PyTorch's keys to its decision, or to the choice that is being benchmarked."""
    return {}


def _get_cached_should_pad(original: patching.Original, key: str) -> Any:
    if (session := layers.session_for(_LAYER)) is None:
        return original(key)
    answers = _answers(session)
    if key not in answers:

        def make_parts() -> Parts:
            cache_switches.check_caches_enabled()
            device = "xpu" if torch.xpu.is_available() else "cuda"
            return device_key.device_parts(device, None) | {"the matrix product": key}

        choice = Choice(session, "padding", make_parts, Padding, lambda record: record.is_faster)
        if (published := choice.recall()) is None:
            choice.missed()
        answers[key] = choice if published is None else published
    answer = answers[key]
    if isinstance(answer, bool):
        return answer
    return None if answer.key else original(key)


def _is_padded_faster(original: patching.Original, key: str, *args: Any, **kwargs: Any) -> Any:
    ours = bool(original(key, *args, **kwargs))
    if (session := layers.session_for(_LAYER)) is None:
        return ours
    answers = _answers(session)
    if not isinstance(choice := answers.get(key), Choice):
        return ours
    answers[key] = agreed = choice.agree(ours, lambda: Padding(ours))
    return agreed
