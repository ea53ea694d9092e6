"""Looks at Dynamo's variables without changing what it traces."""

from typing import Any

import torch


def is_realized(variable: Any) -> bool:
    """Asking a lazy variable for its value would add guards."""
    is_lazy = issubclass(type(variable), torch._dynamo.variables.LazyVariableTracker)
    return not is_lazy or bool(variable.is_realized())


def is_known(variable: Any) -> bool:
    return variable is not None and is_realized(variable) and bool(variable.is_python_constant())
