"""Notes all that Dynamo reads while it traces a frame, which is more than it puts guards on."""

import functools
import importlib.util
import inspect
import operator
import re
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from compile_cache.hooks import seams
from compile_cache.hooks.frames import recording
from compile_cache.hooks.frames.recording import current
from compile_cache.keys.fingerprint import ATOMS

_GETTER = re.compile(r"_?(get|is|are|has|current)_\w+|\w+_(enabled|available|count)")
# Dynamo may run these for real, on the user's own objects.
_MAKE_TEXT = set(map(id, (str, repr, ascii, format, dir, operator.mod, operator.imod)))
_KEY_READERS = ("getitem_const_raise_exception_if_absent", "maybe_getitem_const", "__contains__")
_MODULE_READERS = ("call_obj_hasattr", "var_getattr", "tp_getattro_impl")


def install(dynamo: ModuleType) -> None:
    output = dynamo.output_graph.OutputGraph
    seams.wrap(output, "init_ambient_guards", _init_ambient_guards)
    seams.wrap(output, "install_global_unsafe", _install_global_unsafe)
    seams.wrap(output, "call_user_compiler", _call_user_compiler)
    seams.wrap(dynamo.convert_frame, "trace_frame", _trace_frame)
    seams.wrap(torch._guards.Source, "make_guard", _make_guard)
    seams.wrap(dynamo.variables.base.VariableTracker, "__init__", _init_variable)
    seams.wrap(dynamo.variables.builder.VariableBuilder, "__call__", _build_variable)
    seams.wrap(dynamo.variables.TorchInGraphFunctionVariable, "call_function", _call_function)
    builtin = dynamo.variables.builtin
    for kind in filter(inspect.isclass, list(vars(builtin).values())):
        if kind.__module__ == builtin.__name__ and "call_function" in vars(kind):
            seams.wrap(kind, "call_function", _call_builtin)
    modules = dynamo.variables.PythonModuleVariable
    readers = vars(modules).keys() & _MODULE_READERS
    for name in readers or _MODULE_READERS:
        seams.wrap(modules, name, _read_module)
    for name in _KEY_READERS:
        seams.wrap(dynamo.variables.ConstDictVariable, name, _read_key)
    dynamo.symbolic_convert.__import__ = _import  # hides the builtin from that module alone
    seams.wrap(dynamo.resume_execution.ContinueExecutionCache, "lookup", _lookup_resume)
    seams.wrap(dynamo.pgo, "update_automatic_dynamic", _update_automatic_dynamic)
    seams.wrap(dynamo.guards.CheckFunctionManager, "build_guards", _build_guards)


def _trace_frame(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    if active := current.recording:
        active.trace.start_over()
    return original(*args, **kwargs)


def _init_ambient_guards(original: seams.Original, self: Any) -> None:
    if active := current.recording:
        active.trace.outputs.append(self)
        active.trace.code_lists.append(self.tracing_context.traced_code)
    original(self)


def _install_global_unsafe(original: seams.Original, self: Any, name: str, value: Any) -> None:
    original(self, name, value)
    if active := current.recording:
        active.trace.added_globals[name] = value


def _call_user_compiler(original: seams.Original, *args: Any, **kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return original(*args, **kwargs)
    start = time.perf_counter()
    try:
        with recording.into(None, paused=active):
            return original(*args, **kwargs)
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception:
        active.backend_failed = True
        raise
    finally:
        active.backend_seconds += time.perf_counter() - start


def _make_guard(original: seams.Original, self: Any, fn: Any) -> Any:
    guard = original(self, fn)
    if active := current.recording:
        active.trace.guards.append(guard)
    return guard


def _init_variable(original: seams.Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if active := current.recording:
        active.trace.variables.append(self)


def _build_variable(original: seams.Original, self: Any, value: Any) -> Any:
    if active := current.recording:
        active.trace.reads[self.source] = value
    return original(self, value)


def _call_function(original: seams.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo answers calls such as get_rank() on the spot, mostly without a guard."""
    nodes = len(tx.output.graph.nodes)
    result = original(self, tx, args, kwargs)
    if (active := current.recording) and len(tx.output.graph.nodes) == nodes:
        with recording.absorbing(active):
            if _is_question(self) and all(map(_is_known, (*args, *kwargs.values()))):
                values = tuple(argument.as_python_constant() for argument in args)
                named = {name: value.as_python_constant() for name, value in kwargs.items()}
                active.trace.questions.append((self.value, values, named))
    return result


def _call_builtin(original: seams.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return original(self, tx, args, kwargs)
    inlined = active.trace.code_lists[-1]
    before = len(inlined)
    result = original(self, tx, args, kwargs)
    with recording.absorbing(active):
        function = self.as_python_constant()
        if len(inlined) == before and id(function) in _MAKE_TEXT and _is_known(result):
            calls = (dir,) if function is dir else (repr, str)
            for held in _objects_in(args):
                active.trace.questions += [(call, (held,), {}) for call in calls]
    return result


def _objects_in(variables: Any) -> Iterator[Any]:
    for variable in filter(_is_realized, variables):
        fields = vars(variable.unwrap())
        if type(items := fields.get("items")) in (list, dict):
            yield from _objects_in(items.values() if type(items) is dict else items)
        elif type(held := fields.get("value", fields.get("fn"))) not in ATOMS:
            yield held


def _read_module(original: seams.Original, self: Any, tx: Any, name: str) -> Any:
    """Dynamo puts no guard on whether a module has an attribute."""
    if active := current.recording:
        active.trace.module_reads[self.value, name] = None
    return original(self, tx, name)


def _read_key(original: seams.Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo often puts no guard on a key's absence, such as an unset variable's in os.environ."""
    found = None
    try:
        found = original(self, *args, **kwargs)
        return found
    finally:
        if (found is None or found is False) and self.source and (active := current.recording):
            with recording.absorbing(active):
                guards, key = torch._dynamo.guards.GuardBuilder, (*args, *kwargs.values())[-1]
                check = guards.DICT_KEYS_MATCH
                if _is_known(key):
                    check = functools.partial(guards.DICT_CONTAINS, key=key.as_python_constant())
                self.source.make_guard(check)  # recorded, and not installed


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    module = __import__(name, globals, locals, fromlist, level)
    if active := current.recording:
        with recording.absorbing(active):
            package = globals and globals.get("__package__")
            full = importlib.util.resolve_name("." * level + name, package)
            active.trace.imports[full, tuple(fromlist or ())] = None
    return module


def _is_question(variable: Any) -> bool:
    function = variable.value
    return str(getattr(function, "__module__", None)).startswith("torch") and bool(
        _GETTER.fullmatch(getattr(function, "__name__", "")) or variable.can_constant_fold_through()
    )


def _is_realized(variable: Any) -> bool:
    """Asking a lazy variable for its value would add guards."""
    is_lazy = issubclass(type(variable), torch._dynamo.variables.LazyVariableTracker)
    return not is_lazy or bool(variable.is_realized())


def _is_known(variable: Any) -> bool:
    return variable is not None and _is_realized(variable) and bool(variable.is_python_constant())


def _lookup_resume(original: seams.Original, cls: Any, code: Any, lineno: int, *args: Any) -> Any:
    resumed = original(cls, code, lineno, *args)
    # It calls itself for the code that a resume function was made from.
    if (active := current.recording) and any(code is own for own in active.trace.code_lists[-1]):
        active.trace.resumes.append((resumed, code, args))
    return resumed


def _update_automatic_dynamic(
    original: seams.Original, tx: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    seen = original(tx, name, *args, **kwargs)
    if active := current.recording:
        active.trace.dynamism[name] = seen
    return seen


def _build_guards(
    original: seams.Original, self: Any, sorted_guards: Any, *args: Any, **kw: Any
) -> Any:
    if active := current.recording:
        active.trace.final_guards = list(sorted_guards)
    return original(self, sorted_guards, *args, **kw)
