"""Looks at Dynamo's variables without changing what it traces."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compile_cache.keys.fingerprint import ATOMS
from compile_cache.keys.ownership import holds_user_code


def _is_variable(value: Any) -> bool:
    """Tells a VariableTracker from the plain values that Dynamo puts in some exceptions."""
    return issubclass(type(value), torch._dynamo.variables.base.VariableTracker)


def _is_realized(variable: Any) -> bool:
    """Tells whether the variable can be read. Realizing a lazy one would add guards."""
    is_lazy = issubclass(type(variable), torch._dynamo.variables.LazyVariableTracker)
    return not is_lazy or bool(variable.is_realized())


def _fields(variable: Any) -> dict[str, Any]:
    return vars(variable.unwrap()) if _is_variable(variable) and _is_realized(variable) else {}


def _items(variable: Any) -> Iterable[Any] | None:
    items: Any = _fields(variable).get("items")
    return items.values() if isinstance(items, dict) else items if type(items) is list else None


def _is_wholly_realized(variable: Any) -> bool:
    return _is_realized(variable) and all(map(_is_wholly_realized, _items(variable) or ()))


def is_known(variable: Any) -> bool:
    """Tells whether Dynamo has realized all of the variable, and takes it for a constant."""
    return (
        _is_variable(variable)
        and _is_wholly_realized(variable)
        and bool(variable.is_python_constant())
    )


def held_by(variable: Any) -> Any:
    """Returns the one object that the variable stands for, or None."""
    fields = _fields(variable)
    return fields.get("value", fields.get("fn"))


def objects_of(variable: Any) -> Iterator[Any]:
    """Yields the objects that a variable holds itself. A lazy one holds none."""
    fields = vars(variable)
    return (fields[name] for name in ("value", "fn", "fn_cls", "class_type") if name in fields)


def objects_in(variables: Iterable[Any]) -> Iterator[Any]:
    for variable in variables:
        if (items := _items(variable)) is not None:
            yield from objects_in(items)
        elif type(held := held_by(variable)) not in ATOMS:
            yield held


def is_callback(variable: Any) -> bool:
    """Tells whether the variable is a function that may be the user's."""
    if not (_is_variable(variable) and _is_realized(variable)):
        return False
    functions = torch._dynamo.variables.functions
    made_in_trace = (functions.NestedUserFunctionVariable, functions.FunctoolsPartialVariable)
    held = held_by(variable)
    is_users = not issubclass(type(held), type) and holds_user_code(held)
    return is_users or isinstance(variable.unwrap(), made_in_trace)
