"""Shares the winners of `@triton.autotune`, in the place of Triton's optional disk cache."""

import inspect
import math
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from msgspec import Struct

from compile_cache.core.choice import Choice
from compile_cache.errors import Bypass
from compile_cache.hooks import cache_switches, layers, patching
from compile_cache.hooks.triton import dynamo_disable
from compile_cache.protocol.parts import Parts

_LAYER = "autotune_triton"
_SWITCH = "cache_results"


class Tuning(Struct):
    winner: int  # a position among the configs, which the key lists
    milliseconds: list[float | list[float]]  # each config's time, or its quantiles


def install(module: ModuleType) -> None:
    tuner = module.Autotuner
    if not {_SWITCH, "check_disk_cache"} <= set(patching.expect(tuner, "run").__code__.co_names):
        raise patching.SeamChanged("Triton's autotuner finds its cache in another way")
    dynamo_disable.wrap(tuner, "check_disk_cache", _check_disk_cache)
    # A property also reaches the kernels that were decorated before the client was turned on.
    patching.replace(tuner, _SWITCH, property(_reads_cache, _set_switch))


def _set_switch(tuner: Any, value: bool) -> None:
    vars(tuner)[_SWITCH] = value


@dynamo_disable.disabled
def _reads_cache(tuner: Any) -> bool:
    import triton

    if vars(tuner).get(_SWITCH):
        return True
    return not triton.knobs.runtime.interpret and layers.session_for(_LAYER) is not None


def _check_disk_cache(
    original: patching.Original,
    self: Any,
    tuning_key: tuple[Any, ...],
    configs: list[Any],
    bench_fn: Callable[[], None],
) -> Any:
    if (session := layers.session_for(_LAYER)) is None:
        return original(self, tuning_key, configs, bench_fn)
    arguments: dict[str, Any] = {}

    def make_parts() -> Parts:
        arguments.update(self.nargs | inspect.getclosurevars(bench_fn).nonlocals["kwargs"])
        return _parts(self, tuning_key, configs, arguments)

    def adopt(record: Tuning) -> Any:
        self.configs_timings = dict(zip(configs, record.milliseconds, strict=True))
        self.cache[tuning_key] = configs[record.winner]
        return self.cache[tuning_key]

    choice = Choice(session, self.base_fn.__name__, make_parts, Tuning, adopt)
    if (winner := choice.recall()) is not None:
        # Benchmarking ends by zeroing the `reset_to_zero` arguments, and programs lean on it.
        self.pre_hook(arguments | winner.all_kwargs(), reset_only=True)
        return True
    choice.missed()
    if choice.key is None and vars(self).get(_SWITCH):
        return original(self, tuning_key, configs, bench_fn)
    bench_fn()
    choice.agree(None, lambda: _record(self, tuning_key, configs))
    return False


def _record(tuner: Any, tuning_key: tuple[Any, ...], configs: list[Any]) -> Tuning:
    timings = [tuner.configs_timings[config] for config in configs]
    plain: list[float | list[float]] = [
        [*map(float, timing)] if isinstance(timing, list | tuple) else float(timing)
        for timing in timings
    ]
    winner = [config is tuner.cache[tuning_key] for config in configs].index(True)
    best = plain[winner]
    if not math.isfinite(best[0] if isinstance(best, list) else best):
        raise Bypass("no configuration ran", "Set TRITON_PRINT_AUTOTUNING=1 to see why.")
    return Tuning(winner, plain)


def _parts(
    tuner: Any, tuning_key: tuple[Any, ...], configs: list[Any], arguments: dict[str, Any]
) -> Parts:
    import triton

    from compile_cache.hooks.triton import key as triton_key
    from compile_cache.hooks.triton import settings as triton_settings

    cache_switches.check_caches_enabled()
    triton_settings.check_is_stock()
    # Triton's cache is off by default, so only an explicit setting counts as turning it off.
    if "TRITON_CACHE_AUTOTUNING" in os.environ and not vars(tuner).get(_SWITCH):
        raise Bypass("Triton's autotuning cache is switched off", "Unset TRITON_CACHE_AUTOTUNING.")
    kernel = tuner.fn
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    driver = triton.runtime.driver.active
    parts = triton_key.build_parts() | triton_key.code_parts(kernel)
    parts |= triton_key.target_parts(driver.get_current_target())
    # Triton knows no model's name, but its clocks, memory and multiprocessors tell models apart.
    for name, value in driver.utils.get_device_properties(driver.get_current_device()).items():
        parts[f"the GPU's {name}"] = str(value)
    parts |= triton_key.value_part("the list of configurations", [c.all_kwargs() for c in configs])
    for position, value in enumerate(tuning_key):
        parts |= triton_key.value_part(f"item {position} of the tuning key", value)
    # A winner for other constexprs may not even fit the GPU, whatever `key=` says.
    for parameter in kernel.params:
        if parameter.is_constexpr and parameter.name in arguments:
            value = arguments[parameter.name]
            parts |= triton_key.value_part(f"the constant {parameter.name}", value)
    return parts
