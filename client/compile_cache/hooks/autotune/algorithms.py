"""Shares the timings by which `max-autotune` picks a GEMM, convolution or attention kernel."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from msgspec import Struct

from compile_cache.core.choice import Choice
from compile_cache.core.session import Session
from compile_cache.errors import Bypass
from compile_cache.hooks import compiling, layers, patching
from compile_cache.hooks.autotune import device_key
from compile_cache.keys.key import opaque
from compile_cache.protocol.parts import Parts

_DEVICE_INDEX = re.compile(r"(?<=DeviceProperties\()(type='\w+'), index=\w+")

# This maps each of Inductor's choices to its time in milliseconds.
Measured = dict[Any, float]


class Timings(Struct):
    milliseconds: dict[str, float]


def install(module: ModuleType) -> None:
    patching.wrap(module.PersistentCache, "lookup", _lookup)


@functools.cache
def _settled(session: Session) -> dict[str | None, Timings]:
    """Returns the timings decided so far, by key. Every layer of a model asks for them, twice."""
    return {}


def _lookup(
    original: patching.Original,
    self: Any,
    choices: list[Any],
    op: str,
    inputs: str,
    benchmark: Callable[[Any], Measured] | None,
    hint_override: int | None = None,
) -> Any:
    if not choices or (session := layers.session_for("autotune_algorithms")) is None:
        return original(self, choices, op, inputs, benchmark, hint_override)
    names: dict[Any, str] = {}

    def make_parts() -> Parts:
        _check_shareable(benchmark)
        names.update((candidate, _name(candidate)) for candidate in choices)
        device = choices[0].layout.device
        matmul = (
            torch.backends.mkldnn.matmul if device.type == "cpu" else torch.backends.cuda.matmul
        )
        return device_key.device_parts(device.type, device.index) | {
            "the operation": op,
            "the inputs": inputs,
            "the size hint": str(hint_override),
            "the float32 precision": str(matmul.fp32_precision),
            "the list of candidates": opaque(str(sorted(names.values()))),
        }

    def adopt(record: Timings) -> Measured:
        return {candidate: record.milliseconds[name] for candidate, name in names.items()}

    def record(timings: Measured) -> Timings:
        if not any(map(math.isfinite, timings.values())):
            raise Bypass("no candidate ran", "See Inductor's log for why each one failed.")
        return Timings({name: float(timings[candidate]) for candidate, name in names.items()})

    choice = Choice(session, op, make_parts, Timings, adopt)
    settled = _settled(session)
    if choice.key in settled:
        return adopt(settled[choice.key])
    if (timings := choice.recall()) is None:
        # With no benchmark, PyTorch only asks whether to compile the candidates. It will be back.
        if benchmark is not None:
            choice.missed()
        if choice.key is None:
            return original(self, choices, op, inputs, benchmark, hint_override)
        if benchmark is None:
            return {}
        measured = benchmark(choices)
        timings = choice.agree(measured, lambda: record(measured))
    if timings.keys() == names.keys():
        settled[choice.key] = Timings({names[candidate]: timings[candidate] for candidate in names})
    return timings


def _check_shareable(benchmark: Any) -> None:
    closure = inspect.getclosurevars(benchmark).nonlocals if inspect.isfunction(benchmark) else {}
    if closure.get("is_collective"):
        bypass = Bypass(
            "it tunes collectives, so a rank that hit would leave the others waiting",
            "Nothing: the ranks benchmark them together.",
        )
        # The graph must not be stored either, nor waited for by the ranks that this one needs.
        for graph in compiling.current.graphs:
            graph.unstorable = bypass
            graph.lookup.release()
        raise bypass
    config = torch._inductor.config
    device_key.check_tuning_cache_enabled(local_cache=config.autotune_local_cache)


def _name(candidate: Any) -> str:
    """Names a choice portably. Its `hash_key` can hold the device's index or the install path."""
    request: Any = getattr(candidate, "bmreq", None)
    if path := getattr(request, "module_path", None):
        source = _DEVICE_INDEX.sub(r"\1", Path(path).read_text())
        return opaque(f"{candidate.description} {source}")
    if type(request).__name__ == "CppBenchmarkRequest":
        return opaque(f"{candidate.category} {request.source_code}")
    return opaque(candidate.hash_key())
