"""Describes what compiled autograd puts in its graphs, so that they can be keyed."""

import types
from typing import Any

from compile_cache.errors import Unfingerprintable

# These serve only error messages. They hold the writer's paths and the order of its compiles.
_FOR_MESSAGES = ("_stack_traces_", "_compile_id_", "tangent_source_stack_traces", "compile_id_str")


def describe(value: Any) -> Any:
    """Describes an autograd node or a ViewAndMutationMeta. Returns None for anything else."""
    kind = type(value)
    if (kind.__module__, kind.__name__) == ("torch._dynamo.compiled_autograd", "Op"):
        if value.is_custom_function:
            raise Unfingerprintable(f"{value.__name__}, a backward written in C++")
        return f"autograd node {value.__name__}"
    if kind.__name__ == "ViewAndMutationMeta":
        return {name: field for name, field in vars(value).items() if name not in _FOR_MESSAGES}
    return None


def describe_generated(function: types.FunctionType) -> Any:
    """Describes AOTAutograd's generated backward prologue. Returns None for any other function."""
    if not function.__code__.co_filename.endswith(":codegen(backward_prologue)"):
        return None
    scope = {
        name: value for name, value in function.__globals__.items() if name not in _FOR_MESSAGES
    }
    return types.FunctionType(function.__code__.replace(co_filename=""), scope)
