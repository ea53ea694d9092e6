"""Notes the calls that Dynamo answers as it traces, so that a reader can make them again."""

import inspect
import operator
import re
import string
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import patching
from compile_cache.hooks.frames import audited, policy
from compile_cache.hooks.frames.policy import Refusal, frame_bypass
from compile_cache.hooks.frames.record import recording
from compile_cache.hooks.frames.record.recording import (
    ExecutedCall,
    FileOpened,
    FoldedCall,
    current,
)
from compile_cache.hooks.frames.record.variables import held_by, is_callback, is_known, objects_in
from compile_cache.keys.ownership import holds_user_code, is_fixed_module, is_torch_module

_GETTER = re.compile(r"_?(get|is|are|has|current)_\w+|\w+_(enabled|available|count)")
# Dynamo may run these for real, on the user's own objects.
_MAKE_TEXT = set(map(id, (str, repr, ascii, format, dir, operator.mod, operator.imod)))
# What these make of an id() is the same in every process.
_TELL_APART = (
    *(operator.eq, operator.ne, operator.is_, operator.is_not, operator.contains),
    *(operator.getitem, operator.setitem, operator.delitem, isinstance, type),
)
_MAKE_OR_ALTER = ("__new__", "__init__", "__prepare__", "__call__", "__setattr__", "__delattr__")
# The results of these modules' functions follow from the arguments alone.
_PURE_MODULES = ("builtins", "_operator", "_struct", "optree", "posix", "re", "torch", "typing")


def install(dynamo: ModuleType) -> None:
    patching.wrap(dynamo.variables.TorchInGraphFunctionVariable, "call_function", _call_torch)
    builtin, functions = dynamo.variables.builtin, dynamo.variables.functions
    for kind in filter(inspect.isclass, list(vars(builtin).values())):
        if kind.__module__ == builtin.__name__ and "call_function" in vars(kind):
            patching.wrap(kind, "call_function", _call_builtin)
    patching.wrap(functions.SkipFunctionVariable, "call_function", _call_library)
    patching.wrap(functions.PolyfilledFunctionVariable, "call_function", _call_library)
    patching.wrap(dynamo.variables.misc.ConstantLikeVariable, "call_method", _call_method)
    patching.wrap(dynamo.variables.misc.ComptimeVariable, "call_function", _call_comptime)
    for module in (functions, dynamo.variables.nn_module):
        patching.wrap(module, "invoke_and_store_as_constant", _call_assumed_constant)
    patching.wrap(dynamo.variables.nn_module, "initialize_lazy_module", _initialize_lazy_module)


def _initialize_lazy_module(
    original: patching.Original, tx: Any, mod: Any, args: Any, kwargs: Any
) -> Any:
    """The entry would describe the module as tracing left it, and so fit no reader."""
    if (active := current.recording) and hasattr(mod, "_initialize_hook"):
        active.obstacle = active.obstacle or frame_bypass(Refusal.LAZY_MODULE)
    return original(tx, mod, args, kwargs)


def _call_assumed_constant(
    original: patching.Original, tx: Any, fn: Any, name: str, args: Any, kwargs: Any
) -> Any:
    """Records a question such as `is_torch_available()`, which a reader can ask again.

    A function with any other kind of result may be slow or draw random numbers.
    """

    def ask(result: Any) -> Iterator[FoldedCall]:
        if (active := current.recording) and hasattr(fn, "_dynamo_marked_constant"):
            kept_as = getattr(getattr(result, "source", None), "source_name", "")
            answer = tx.output.global_scope.get(kept_as)
            calls = list(_folded_call(fn, args, kwargs))
            if not calls or type(answer) is not bool:
                raise frame_bypass(Refusal.ASSUMED_CONSTANT, name)
            active.trace.assumed[kept_as] = fn
            yield calls[0]._replace(assumed=answer)

    return _unless_inlined(lambda: original(tx, fn, name, args, kwargs), ask)


def _call_comptime(original: patching.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Admits only `force_static`, which adds a guard. `mark_static` and flex_attention use it."""
    caller = tx.f_globals.get("__name__"), tx.f_code.co_name
    if (active := current.recording) and caller != ("torch._dynamo.comptime", "force_static"):
        active.obstacle = active.obstacle or frame_bypass(Refusal.COMPTIME)
    return original(self, tx, args, kwargs)


def _folded_call(function: Any, args: Any, kwargs: Any) -> Iterator[FoldedCall]:
    """Yields the call if every argument is a constant, as Dynamo needs in order to fold it."""
    if all(map(is_known, (*args, *kwargs.values()))):
        values = tuple(argument.as_python_constant() for argument in args)
        keywords = {name: value.as_python_constant() for name, value in kwargs.items()}
        yield FoldedCall(function, values, keywords)


def _call_torch(original: patching.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Records calls such as get_rank(), which torch 2.11 to 2.16 fold, mostly without a guard."""
    last_step = _last_step(tx.output.graph)

    def ask(_: Any) -> Iterator[FoldedCall]:
        handler = self._get_handlers().get(self.value)
        name = handler and audited.handler_name(handler.__name__)
        is_replayed = name in audited.REPLAYED_TORCH_HANDLERS or _is_torchs_getter(self)
        asked = []
        if is_replayed and _last_step(tx.output.graph) is last_step:
            asked = list(_folded_call(self.value, args, kwargs))
        if name and name not in audited.TORCH_HANDLERS and not asked:
            raise policy.unaudited_call(self.value)
        yield from asked

    return _unless_inlined(lambda: original(self, tx, args, kwargs), ask)


def _last_step(graph: Any) -> Any:
    """Ignores inputs, since reading an argument such as a process group adds one."""
    last = next(iter(reversed(graph.nodes)), None)
    return last if last and last.op != "placeholder" else None


def _is_torchs_getter(variable: Any) -> bool:
    function = variable.value
    return is_torch_module(str(getattr(function, "__module__", None))) and bool(
        _GETTER.fullmatch(getattr(function, "__name__", "")) or variable.can_constant_fold_through()
    )


def _unless_inlined(call: Callable[[], Any], ask: Callable[[Any], Iterable[FoldedCall]]) -> Any:
    """Records a call unless Dynamo inlined it, and so used sources. `ask` may still refuse it."""
    if (active := current.recording) is None:
        return call()
    inlined = active.trace.code_lists[-1]
    before, start = len(inlined), len(active.trace.timeline)

    def note(result: Any) -> None:
        with recording.absorbing(active):
            if (calls := list(ask(result))) and len(inlined) == before:
                timeline = active.trace.timeline
                timeline[start:] = [*filter(_outlasts_folding, timeline[start:]), *calls]

    try:
        result = call()
    except torch._dynamo.exc.ObservedException:  # the call raised, and the traced code may catch it
        note(None)
        raise
    note(result)
    return result


def _outlasts_folding(event: Any) -> bool:
    """Tells whether an event within a folded call still needs a check once readers repeat it."""
    if isinstance(event, ExecutedCall):  # for text, a reader calls only repr and str
        return event.code.co_name in ("__format__", "__mod__", "__rmod__")
    return not isinstance(event, FileOpened)


def _call_builtin(original: patching.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    def ask(result: Any) -> Iterator[FoldedCall]:
        function = self.as_python_constant()
        policy.check_builtin(function)
        _note_operands(function, (*args, *kwargs.values()))
        if id(function) in _MAKE_TEXT and is_known(result):
            calls = (dir,) if function is dir else (repr, str)
            yield from (
                FoldedCall(call, (held,), {}) for held in objects_in(args) for call in calls
            )
        if _reaches_the_users(function, args, kwargs):
            yield from _folded_call(function, args, kwargs)

    return _unless_inlined(lambda: original(self, tx, args, kwargs), ask)


def _note_operands(builtin: Any, arguments: Iterable[Any]) -> None:
    if builtin not in _TELL_APART and (active := current.recording):
        values = list(map(held_by, arguments))
        active.trace.operands.update(value for value in values if type(value) is int)
        if any(value is id for value in values):
            raise frame_bypass(Refusal.COMPUTES_WITH_ID)


def _reaches_the_users(builtin: Any, args: Any, kwargs: Any) -> bool:
    """Tells whether it would run the user's code, or read an attribute of the user's objects."""
    values = list(map(held_by, args))
    if builtin is str.format and type(values[0]) is str:
        fields = (field or "" for _, field, _, _ in string.Formatter().parse(values[0]))
        if any("." in field or "[" in field for field in fields):
            return any(map(_is_users, objects_in((*args, *kwargs.values()))))
    return (
        (builtin is not super and any(map(_has_own_operators, filter(_is_users_class, values))))
        or (builtin is operator.getitem and _is_users_class(values[0]))
        or ("key" in kwargs and is_callback(kwargs["key"]))
    )


def _has_own_operators(kind: type) -> bool:
    methods = (item for meta in inspect.getmro(type(kind)) for item in vars(meta).items())
    return any(name not in _MAKE_OR_ALTER and holds_user_code(held) for name, held in methods)


def _is_users_class(value: Any) -> bool:
    return issubclass(type(value), type) and _is_users(value)


def _is_users(value: Any) -> bool:
    return holds_user_code(value) or not is_fixed_module(type(value).__module__)


def _call_library(original: patching.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Records folded calls such as importlib.metadata.version, and re.sub with a callback."""

    def ask(_: Any) -> Iterator[FoldedCall]:
        function = held_by(self)
        if function is sys.getrecursionlimit:
            if is_fixed_module(tx.f_globals.get("__name__")):
                return  # `inspect` only bounds a loop with it
            raise frame_bypass(Refusal.RECURSION_LIMIT)
        is_pure = str(getattr(function, "__module__", None)).partition(".")[0] in _PURE_MODULES
        if not is_pure or any(map(is_callback, (*args, *kwargs.values()))):
            yield from _folded_call(function, args, kwargs)

    return _unless_inlined(lambda: original(self, tx, args, kwargs), ask)


def _call_method(
    original: patching.Original, self: Any, tx: Any, name: str, args: Any, kwargs: Any
) -> Any:
    """Records a constant's method, such as a compiled pattern's, if it is given a callback."""

    def ask(_: Any) -> Iterator[FoldedCall]:
        if any(map(is_callback, (*args, *kwargs.values()))):
            yield from _folded_call(getattr(type(self.value), name), (self, *args), kwargs)

    return _unless_inlined(lambda: original(self, tx, name, args, kwargs), ask)
