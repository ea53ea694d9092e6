"""Knows the opaque values that Dynamo hoists into a graph's inputs, such as vLLM's layer names.

PyTorch runs one graph for any value of such a class, so only the class is keyed.
"""

from typing import Any

import torch


def class_of(value: Any) -> type | None:
    """Returns the hoisted class that the value is, or is an instance or a fake of."""
    library = torch._library
    if issubclass(type(value), library.fake_class_registry.FakeScriptObject):
        value = value.real_obj
    kind = value if issubclass(type(value), type) else type(value)
    opaque = library.opaque_object
    return kind if opaque.should_hoist(kind) and not opaque.has_members(kind) else None
