"""Notes the calls that Dynamo answers as it traces, so that a reader can make them again."""

import inspect
import operator
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from compile_cache.hooks import seams
from compile_cache.hooks.frames import recording
from compile_cache.hooks.frames.recording import current
from compile_cache.hooks.frames.variables import is_known, is_realized
from compile_cache.keys.fingerprint import ATOMS

_GETTER = re.compile(r"_?(get|is|are|has|current)_\w+|\w+_(enabled|available|count)")
# Dynamo may run these for real, on the user's own objects.
_MAKE_TEXT = set(map(id, (str, repr, ascii, format, dir, operator.mod, operator.imod)))


def install(dynamo: ModuleType) -> None:
    seams.wrap(dynamo.variables.TorchInGraphFunctionVariable, "call_function", _call_function)
    builtin = dynamo.variables.builtin
    for kind in filter(inspect.isclass, list(vars(builtin).values())):
        if kind.__module__ == builtin.__name__ and "call_function" in vars(kind):
            seams.wrap(kind, "call_function", _call_builtin)


def _call_function(original: seams.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo answers calls such as get_rank() on the spot, mostly without a guard."""
    nodes = len(tx.output.graph.nodes)
    result = original(self, tx, args, kwargs)
    if (active := current.recording) and len(tx.output.graph.nodes) == nodes:
        with recording.absorbing(active):
            if _is_question(self) and all(map(is_known, (*args, *kwargs.values()))):
                values = tuple(argument.as_python_constant() for argument in args)
                named = {name: value.as_python_constant() for name, value in kwargs.items()}
                active.trace.questions.append((self.value, values, named))
    return result


def _is_question(variable: Any) -> bool:
    function = variable.value
    return str(getattr(function, "__module__", None)).startswith("torch") and bool(
        _GETTER.fullmatch(getattr(function, "__name__", "")) or variable.can_constant_fold_through()
    )


def _call_builtin(original: seams.Original, self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if (active := current.recording) is None:
        return original(self, tx, args, kwargs)
    inlined = active.trace.code_lists[-1]
    before = len(inlined)
    result = original(self, tx, args, kwargs)
    with recording.absorbing(active):
        function = self.as_python_constant()
        if len(inlined) == before and id(function) in _MAKE_TEXT and is_known(result):
            calls = (dir,) if function is dir else (repr, str)
            for held in _objects_in(args):
                active.trace.questions += [(call, (held,), {}) for call in calls]
    return result


def _objects_in(variables: Any) -> Iterator[Any]:
    for variable in filter(is_realized, variables):
        fields = vars(variable.unwrap())
        if type(items := fields.get("items")) in (list, dict):
            yield from _objects_in(items.values() if type(items) is dict else items)
        elif type(held := fields.get("value", fields.get("fn"))) not in ATOMS:
            yield held
