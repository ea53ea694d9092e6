"""Tells when a compile runs a library's patch or rule.

While a compile is watched, each such function has a copy of its code that first calls back. Unlike
a wrapper, that leaves the function's identity and its callers' frames alone, and unlike a trace
function it slows nothing else down.
"""

import dis
import functools
import inspect
import threading
import traceback
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from compile_cache.hooks import boundary, patching
from compile_cache.keys import instrumented
from compile_cache.keys.ownership import CACHED_FUNCTION, user_code_within

_lock = threading.RLock()
_watches: list["Watch"] = []
_armed: dict[FunctionType, CodeType] = {}
# These have run in this process. PyTorch may have kept a result, and use it for a later graph.
_ran: set[FunctionType] = set()
_ran_under_a_cache: set[FunctionType] = set()


def install(transformation: ModuleType) -> None:
    patching.expect(transformation, "transform_code_object", "code", "transformations")
    patching.expect(transformation, "create_call_function", "nargs", "push_null")


def _functions_in(value: Any) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple, dict):
        items = value.values() if kind is dict else value
        return [function for item in items for function in _functions_in(item)]
    if kind is property:
        return _functions_in([value.fget, value.fset, value.fdel])
    if kind is CACHED_FUNCTION and value.cache_info().currsize:  # it can answer without running
        return [value]
    return [function for code in user_code_within(value) for function in _methods_of(code)]


def _methods_of(code: Any) -> list[Any]:
    """Returns a callable object's methods. Anything else stands for itself."""
    if type(inspect.getattr_static(type(code), "__call__", None)) is not FunctionType:
        return [code]
    held = (it for base in type(code).__mro__ for it in vars(base).values())
    return [it for method in held for it in user_code_within(method) if type(it) is FunctionType]


def can_watch(value: Any) -> bool:
    functions = _functions_in(value)
    return bool(functions) and all(type(function) is FunctionType for function in functions)


class Watch:
    """Tells one compile which of the watched functions have run."""

    def __init__(self) -> None:
        self._subjects: dict[FunctionType, set[str]] = {}
        self._on_run: Callable[[str, bool], None] | None = None

    def start(self, changes: Mapping[str, Any], on_run: Callable[[str, bool], None]) -> None:
        """Starts watching. `on_run` gets a change's subject, and whether it certainly counts."""
        if not changes:
            return
        # Otherwise a rule that Dynamo's fake tensors have run would not run again.
        torch._subclasses.FakeTensorMode.cache_clear()
        self._on_run = on_run
        for subject, value in changes.items():
            for function in _functions_in(value):
                self._subjects.setdefault(function, set()).add(subject)
        for function in _ran.intersection(self._subjects):
            self._tell(function, is_certain=function in _ran_under_a_cache)
        with _lock:
            _watches.append(self)
            for function in self._subjects:
                _arm(function)

    def _tell(self, function: FunctionType, *, is_certain: bool) -> None:
        for subject in sorted(self._subjects.get(function, ())):
            if self._on_run:
                self._on_run(subject, is_certain)

    def stop(self) -> None:
        with _lock:
            if self in _watches:
                _watches.remove(self)
            for function in [it for it in _armed if not any(it in w._subjects for w in _watches)]:
                _disarm(function)
        self._on_run = None


def give_up() -> None:
    """Counts all watched functions as run, since Dynamo must not trace the instrumented copies."""
    for function in list(_armed):
        _on_call(function)


def _arm(function: FunctionType) -> None:
    if function not in _armed:
        code = function.__code__
        try:
            function.__code__ = _calling_back(function, code)
        except Exception:  # Dynamo cannot rewrite all code
            _on_call(function)
        else:
            _armed[function] = code


def _disarm(function: FunctionType) -> None:
    if (code := _armed.pop(function, None)) and instrumented.code_of(function) is code:
        function.__code__ = code


def _on_call(function: FunctionType) -> None:
    try:
        with _lock:
            _disarm(function)
            watches = _watches.copy()
        _ran.add(function)
        if _is_under_a_cache():
            _ran_under_a_cache.add(function)
        for watch in watches:
            watch._tell(function, is_certain=True)
    except Exception as error:
        boundary.report("graph_key.change_reach", error)


def _is_under_a_cache() -> bool:
    return any(
        type(frame.f_globals.get(frame.f_code.co_name)) is CACHED_FUNCTION
        for frame, _ in traceback.walk_stack(None)
    )


@functools.cache
def _calling_back(function: FunctionType, code: CodeType) -> CodeType:
    bytecode = torch._dynamo.bytecode_transformation

    hidden = []

    def add_call(instructions: list[Any], options: Any) -> None:
        names = [instruction.opname for instruction in instructions]
        start = next((names.index(n) + 1 for n in ("RESUME", "GEN_START") if n in names), 0)
        # A generator begins by dropping a value that Dynamo's count of the stack knows nothing of.
        for position in range(start):
            if names[position] in ("POP_TOP", "GEN_START"):
                hidden.append((position, instructions[position]))
                instructions[position] = bytecode.create_instruction("NOP")
        callback = functools.partial(_on_call, function)
        instructions[start:start] = [
            bytecode.create_instruction("LOAD_CONST", argval=callback),
            *bytecode.create_call_function(0, True),
            bytecode.create_instruction("POP_TOP"),
        ]

    copy: CodeType = bytecode.transform_code_object(code, add_call)[0]
    for position, instruction in hidden:
        program, offset = bytearray(copy.co_code), 2 * position
        assert program[offset] == dis.opmap["NOP"]
        program[offset : offset + 2] = instruction.opcode, instruction.arg or 0
        copy = copy.replace(co_code=bytes(program), co_stacksize=copy.co_stacksize + 1)
    instrumented.originals[id(copy)] = code, copy
    return copy
