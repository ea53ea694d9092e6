"""Shares the launch configurations that Inductor picks for its Triton kernels.

A kernel is tuned at its first launch, in the job's own process, in up to three stages: the best of
its listed configurations, then a search for combo kernels, then coordinate descent. Each stage is
one choice. PyTorch's own tuning cache stands aside, as its files name no GPU model and would keep a
machine from ever asking.
"""

import copy
import functools
import importlib
import weakref
from contextlib import suppress
from types import ModuleType
from typing import Any

from msgspec import Struct

from compile_cache.core.choice import Choice, ref_for
from compile_cache.hooks import compat, compiling, layers, patching
from compile_cache.hooks.autotune import device_key
from compile_cache.hooks.triton import helpers as triton_helpers
from compile_cache.hooks.triton import kernels as triton_kernels
from compile_cache.keys.fingerprint import fingerprint
from compile_cache.keys.key import opaque
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.parts import Parts

_LAYER = "autotune_kernels"
_LISTED, _COMBO, _DESCENT = "listed configurations", "combo search", "coordinate descent"
# PyTorch sets these attributes on a config to mark that a search is done.
_MARKS = {_COMBO: "found_by_combo_autotune", _DESCENT: "found_by_coordesc"}

# Each tuner's keys are kept, since a later graph may reuse a kernel that is tuned already.
_choices_of: weakref.WeakKeyDictionary[Any, list[Ref]] = weakref.WeakKeyDictionary()


# PyTorch's own cache names a choice by the configs that its tuner began with, which are kept here.
_configs_of: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


class Listed(Struct):
    config: str


class Searched(Struct):
    kwargs: dict[str, bool | int | float | str | None]
    num_warps: int
    num_stages: int


def install(module: ModuleType) -> None:
    tuner = module.CachingAutotuner
    patching.expect(tuner, "_precompile_config", "self", "cfg")
    patching.expect(tuner, "reset_to_zero_args")
    patching.wrap(tuner, "precompile", _precompile)
    patching.wrap(tuner, "autotune_to_one_config", _autotune_to_one_config)
    patching.wrap(tuner, "_coordinate_descent_tuning", _coordinate_descent_tuning)
    if compat.optional("CachingAutotuner._combo_sequential_autotune"):
        patching.wrap(tuner, "_combo_sequential_autotune", _combo_sequential_autotune)
    patching.wrap(module.AutotuneCache, "create", _create_own_cache)


def _create_own_cache(
    original: patching.Original, inductor_meta: Any, *args: Any, **kwargs: Any
) -> Any:
    if inductor_meta.get("autotune_local_cache", True) and layers.session_for(_LAYER):
        return None
    return original(inductor_meta, *args, **kwargs)


def _tell_pytorch(tuner: Any, winner: Any) -> None:
    """Writes the winner to PyTorch's own cache, so that `save_cache_artifacts` exports it."""
    from torch._inductor.runtime import triton_heuristics

    configs = _configs_of.get(tuner) or [done.config for done in tuner.compile_results]
    if tuner.filename and configs:
        create = triton_heuristics.AutotuneCache.create.__wrapped__
        own = create(tuner.inductor_meta, tuner.filename, triton_heuristics.hash_configs(configs))
        if own:
            is_searched = getattr(winner.config, _MARKS[_DESCENT], False)
            with suppress(OSError):
                own.save(winner.config, 0, found_by_coordesc=is_searched)


def _describe(config: Any) -> str:
    return str(sorted(config.all_kwargs().items()))


def _parts(tuner: Any, stage: str) -> Parts:
    from compile_cache.hooks.triton import key as triton_key

    # `backend_hash` names whichever ptxas the process happened to see first.
    meta = {name: value for name, value in tuner.inductor_meta.items() if name != "backend_hash"}
    device_key.check_tuning_cache_enabled(local_cache=meta.get("autotune_local_cache", True))
    signature = {name: value for name, value in tuner.triton_meta.items() if name != "device"}
    parts = device_key.device_parts(tuner.device_props.type, tuner.device_props.index) | {
        **triton_key.build_parts(),
        "the tuning stage": stage,
        "the kernel's source": opaque(tuner.fn.hash or tuner.fn.src),
        "the kernel's sizes": str(tuner.size_hints),
        "the kernel's signature": fingerprint(signature, lenient=True),
        "the kernel's Inductor options": fingerprint(meta, lenient=True),
    }
    if stage == _LISTED:
        listed = sorted(_describe(launcher.config) for launcher in tuner.launchers)
        parts["the list of configurations"] = opaque(str(listed))
    return parts


def _precompile(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Adds the kernel's tuning keys to its graph's needs, so that they are fetched with it."""
    if layers.session_for(_LAYER) is None:
        return original(self, *args, **kwargs)
    _use_inductors_assembler()
    _configs_of.setdefault(self, self.configs or [done.config for done in self.compile_results])
    result = original(self, *args, **kwargs)
    if (graph := compiling.being_lowered()) and self.launchers:
        graph.needs += triton_helpers.used
        # A fault here recurs, and is counted, when the choice itself is looked up.
        with graph.lookup.session.recorder.timing("client_seconds"), suppress(Exception):
            if self not in _choices_of:
                _choices_of[self] = [ref_for(_parts(self, stage)) for stage in _stages(self)]
            graph.needs += _choices_of[self]
    return result


def _use_inductors_assembler() -> None:
    """Switches Triton to the ptxas that some builds of PyTorch bundle, even on a hit.

    Torch 2.11 to 2.16 switch only when they compile a kernel, so writer and reader would key later
    kernels by different assemblers. See https://github.com/pytorch/pytorch/pull/163988.
    """
    importlib.import_module("torch._inductor.runtime.compile_tasks")
    if switch := compat.optional("_set_triton_ptxas_path"):
        switch()


def _stages(tuner: Any) -> list[str]:
    ahead = {
        _LISTED: len(tuner.launchers) > 1,
        _COMBO: tuner.inductor_meta.get("combo_tuning_groups"),
        _DESCENT: tuner.inductor_meta.get("coordinate_descent_tuning"),
    }
    return [stage for stage, is_ahead in ahead.items() if is_ahead]


def _compile(tuner: Any, config: Any) -> Any:
    if tuner.fn.fn is None:  # dropped for pickling
        tuner.fn = tuner._reload_kernel().fn
    with tuner.lock:
        return tuner._precompile_config(config)


def _autotune_to_one_config(
    original: patching.Original, self: Any, *args: Any, **kwargs: Any
) -> None:
    if (session := layers.session_for(_LAYER)) is None:
        original(self, *args, **kwargs)
        return
    listed = list(self.launchers)

    def adopt(record: Listed) -> Any:
        winner = {_describe(launcher.config): launcher for launcher in listed}[record.config]
        if winner not in self.launchers:  # it lost here, and PyTorch has unloaded it
            result = _compile(self, winner.config)
            winner = result.make_launcher()
            self.compile_results = [result]
        elif compat.optional("CachingAutotuner._release_static_launchers_except"):
            self._release_static_launchers_except(winner)
            self._prune_compile_results_to_launcher(winner)
        self.launchers = [winner]
        return winner

    choice = Choice(session, self.fn.__name__, lambda: _parts(self, _LISTED), Listed, adopt)
    if choice.recall():
        self.reset_to_zero_args(*args, **kwargs)  # as benchmarking would have left them
    else:
        choice.missed()
        original(self, *args, **kwargs)
        choice.agree(self.launchers[0], lambda: Listed(_describe(self.launchers[0].config)))
    _tell_pytorch(self, self.launchers[0])


def _coordinate_descent_tuning(
    original: patching.Original, self: Any, launcher: Any, *args: Any, **kwargs: Any
) -> Any:
    search = functools.partial(original, self, launcher, *args, **kwargs)
    return _searched(self, _DESCENT, launcher, search)


def _combo_sequential_autotune(
    original: patching.Original, self: Any, launcher: Any, *args: Any, **kwargs: Any
) -> Any:
    search = functools.partial(original, self, launcher, *args, **kwargs)
    return _searched(self, _COMBO, launcher, search)


def _record(config: Any) -> Searched:
    return Searched(dict(config.kwargs), config.num_warps, config.num_stages)


def _searched(tuner: Any, stage: str, start: Any, search: patching.Original) -> Any:
    """Returns the launcher that a search from `start` ends on, from the cache if it can."""
    if (session := layers.session_for(_LAYER)) is None:
        return search()

    def adopt(record: Searched) -> Any:
        winner = start
        if record != _record(start.config):
            config = copy.copy(start.config)
            config.kwargs = record.kwargs
            config.num_warps, config.num_stages = record.num_warps, record.num_stages
            winner = _compile(tuner, config).make_launcher()
        setattr(winner.config, _MARKS[stage], True)
        return winner

    choice = Choice(session, tuner.fn.__name__, lambda: _parts(tuner, stage), Searched, adopt)
    if not (winner := choice.recall()):
        choice.missed()
        ours = search()
        # Unlike the listed configs, the kernel that a search finds is in no graph's bundle.
        kernel = triton_kernels.refs.get(ours.cache_hash) if ours is not start else None
        winner = choice.agree(ours, lambda: _record(ours.config), needs=[kernel] if kernel else [])
    _tell_pytorch(tuner, winner)
    return winner
