"""Notes what Dynamo does to an optimizer as it traces a step; see check/optimizers.py."""

from types import ModuleType
from typing import Any

from compile_cache.hooks import patching
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import recording
from compile_cache.hooks.frames.record.recording import OptimizerChange, Trace, current


def install(dynamo: ModuleType) -> None:
    variable = dynamo.variables.optimizer.OptimizerVariable
    patching.wrap(variable, "_set_capturable", _set_capturable)
    patching.wrap(variable, "get_python_args", _get_python_args)


def _set_capturable(original: patching.Original, self: Any, tx: Any) -> Any:
    if active := current.recording:
        active.trace.note_once(id(self.value), OptimizerChange(self.value, None))
    return original(self, tx)


def _get_python_args(original: patching.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Sees the arguments with which Dynamo is about to call the real `_init_group`."""
    if (active := current.recording) is None:
        return original(self, *args, **kwargs)
    try:
        real_args, real_kwargs = original(self, *args, **kwargs)
    except Exception:  # Dynamo has moved the steps, and goes on to trace the method
        active.obstacle = active.obstacle or frame_bypass(Refusal.OWN_INITIALISER)
        raise
    with recording.absorbing(active):
        _note_call(active.trace, self.value, real_args, real_kwargs)
    return real_args, real_kwargs


def _note_call(trace: Trace, optimizer: Any, args: Any, kwargs: Any) -> None:
    from compile_cache.hooks.frames.check import optimizers

    numbers = [n for n, group in enumerate(optimizer.param_groups) if args and group is args[0]]
    if optimizers.has_own_initialiser(optimizer) or not numbers:
        raise frame_bypass(Refusal.OWN_INITIALISER)
    changes = trace.events(OptimizerChange)
    found = [change for change in changes if change.optimizer is optimizer and change.calls]
    # Its checks are made on the state as it is afterwards.
    if not found and any(value is optimizer.state for value in trace.reads.values()):
        raise frame_bypass(Refusal.READS_OPTIMIZER_STATE)
    # A reader makes all the calls at the first, since the state is checked whole from there on.
    if not found:
        trace.timeline.append(OptimizerChange(optimizer, {}))
    calls = (found[0] if found else trace.timeline[-1]).calls
    # The lists are copied while they are still empty.
    calls[numbers[0]] = [list(a) if type(a) is list else a for a in args[1:]], dict(kwargs)
