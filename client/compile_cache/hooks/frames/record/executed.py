"""Records the user's code that really runs while Dynamo traces, which no guard covers."""

import inspect
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from compile_cache.errors import Bypass
from compile_cache.hooks import compat
from compile_cache.hooks.frames import backends
from compile_cache.hooks.frames.check.user_code import started_call_parts
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import observer, recording
from compile_cache.hooks.frames.record.recording import (
    ExecutedCall,
    FileOpened,
    FoldedCall,
    Recording,
    Trace,
)
from compile_cache.hooks.graph_key import hoisted
from compile_cache.protocol.parts import Parts

_MAX_CALLS = 200
_GETTERS = ("__getattr__", "__getattribute__")
# What runs beneath these decides nothing in the trace. A reader runs the imports itself, and
# asks abstract classes for their subclasses.
_BYSTANDERS = frozenset(
    "importlib._bootstrap _frozen_importlib linecache logging warnings _py_warnings"
    " abc tqdm.std tqdm.auto tqdm.asyncio compile_cache.core.timers".split()
)
# Dynamo calls these to make a tensor subclass fake. `user_code.code_parts` covers what they read.
_SUBCLASS_PROTOCOL = ("__tensor_flatten__", "__tensor_unflatten__", "__torch_dispatch__")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _callers(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Yields the frame and those above it, up to the instruction that Dynamo is tracing."""
    while frame and _module_of(frame) != "torch._dynamo.convert_frame":
        yield frame
        if _module_of(frame) == "torch._dynamo.symbolic_convert":
            return
        frame = frame.f_back


def _class_keyed_whole(code: types.CodeType, arguments: tuple[Any, ...]) -> type | None:
    """Returns the class of a tensor's `__torch_function__`, or of a hoisted value's method."""
    for first in arguments[:1]:
        if kind := hoisted.class_of(first):
            methods = (it for base in kind.__mro__ for it in vars(base).values())
            return kind if any(getattr(it, "__code__", None) is code for it in methods) else None
        kind = first if issubclass(type(first), type) else type(first)
        if issubclass(kind, torch.Tensor):
            return kind if getattr(kind.__torch_function__, "__code__", None) is code else None
    return None


def _only_passes_on(frame: types.FrameType) -> bool:
    """Tells whether the call reads nothing itself. Any code of the user's that it calls is seen.

    vLLM's parameters have such a `__torch_function__`, whose code is checked with their class.
    """
    code = frame.f_code
    if code.co_name == "__torch_function__":
        return {*code.co_names, *code.co_freevars} <= {"super", "__class__", code.co_name}
    return (_module_of(frame), code.co_name) in backends.onlookers


def _is_written_in(frame: types.FrameType, name: str) -> bool:
    return name in frame.f_code.co_names or name in frame.f_code.co_consts


@dataclass
class Listener:
    """Records the outermost calls alone, as a function's fingerprint covers what it calls."""

    active: Recording
    outermost: types.FrameType | None = None

    _fingerprinted: int = 0

    def started(self, frame: types.FrameType) -> None:
        with recording.absorbing(self.active):
            if not (self.active.obstacle or _only_passes_on(frame)) and self._is_outermost(frame):
                self.outermost = frame
                self._record(frame)

    def opened(self, frame: types.FrameType) -> None:
        """Records a file that Dynamo opened for the traced code, and not for its own purposes."""
        with recording.absorbing(self.active):
            for caller in _callers(frame):
                module = _module_of(caller)
                if module in _BYSTANDERS or observer.is_users(caller):
                    return
                if module.startswith("torch._dynamo."):
                    if module.startswith("torch._dynamo.variables."):
                        self.active.trace.timeline.append(FileOpened())
                    return

    def _is_outermost(self, frame: types.FrameType) -> bool:
        for caller in _callers(frame):
            if caller is self.outermost:
                return False
            is_covered = caller.f_code.co_name in ("__del__", *_SUBCLASS_PROTOCOL)
            if is_covered or _module_of(caller) in _BYSTANDERS:
                self.outermost = caller
                return False
        return True

    def _record(self, frame: types.FrameType) -> None:
        code, variables = frame.f_code, frame.f_locals
        described = inspect.getargs(code)
        names = filter(None, (*described.args, described.varargs, described.varkw))
        arguments = tuple(variables.get(name) for name in names)
        if kind := _class_keyed_whole(code, arguments):
            self.active.trace.ran_classes[kind] = None
            return
        ran = ExecutedCall(code, arguments, _attribute_read(code, arguments, self.active.trace))
        if not ran.attribute:
            ran.reads = self._reads(ran, frame)
        elif any(_is_written_in(caller, ran.attribute[1]) for caller in _callers(frame.f_back)):
            self.active.trace.asked_by_pytorch.add(ran.attribute[1])
        self.active.trace.timeline.append(ran)

    def _reads(self, ran: ExecutedCall, frame: types.FrameType) -> Parts | Bypass:
        """Describes what the call reads, or returns a Bypass, which an outer call may make moot."""
        self._fingerprinted += 1
        name = compat.qualified_name(ran.code)
        if self._fingerprinted > _MAX_CALLS:
            return frame_bypass(Refusal.TOO_MANY_CALLS, name, _MAX_CALLS)
        if ran.code.co_flags & _RESUMABLE:
            return frame_bypass(Refusal.GENERATOR, name)
        try:
            return started_call_parts(ran.code, frame.f_globals, frame.f_locals, ran.arguments)
        except Bypass as refusal:
            return Bypass(str(refusal), refusal.remedy)  # without the frames that it came through


def _attribute_read(
    code: types.CodeType, arguments: tuple[Any, ...], trace: Trace
) -> tuple[Any, str] | None:
    """Returns the owner and the name, if the code is a property or a `__getattr__`."""
    if len(arguments) == 1:
        for kind in type(arguments[0]).__mro__:
            for label, held in vars(kind).items():
                if type(held) is property and getattr(held.fget, "__code__", None) is code:
                    is_in_force = inspect.getattr_static(arguments[0], label) is held
                    return (arguments[0], label) if is_in_force else None
    if not arguments or type(name := arguments[-1]) is not str or len(arguments) > 2:
        return None
    if len(arguments) == 2:
        candidates = [(arguments[0], kind) for kind in type(arguments[0]).__mro__]
    else:
        asked = [call.args[0] for call in trace.events(FoldedCall) if call.args]
        candidates = [(held, held) for held in asked if issubclass(type(held), types.ModuleType)]
    for owner, home in candidates:
        getters = (vars(home).get(getter) for getter in _GETTERS)
        if any(type(it) is types.FunctionType and it.__code__ is code for it in getters):
            return owner, name
    return None
