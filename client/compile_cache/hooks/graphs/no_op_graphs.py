"""Lets AOTAutograd store a graph whose forward or backward only passes its inputs on.

Inductor compiles nothing for such a graph, so it has no key, and torch 2.11 to 2.16 then save no
entry. Here the key itself says which inputs the graph returns.
"""

import json
from typing import Any

import torch

_PREFIX = "returns the inputs "


def key_of(gm: Any) -> str | None:
    """Returns the key of a graph that computes nothing, and None for any other."""
    *inputs, output = gm.graph.nodes
    if any(node.op != "placeholder" for node in inputs):
        return None
    results = output.args[0]
    if not all(result is None or isinstance(result, torch.fx.Node) for result in results):
        return None
    return _PREFIX + json.dumps([result and inputs.index(result) for result in results])


def is_key(key: str) -> bool:
    return key.startswith(_PREFIX)


class NoOp:
    """Stands in for the compiled graph when PyTorch loads the entry."""

    def __init__(self, key: str) -> None:
        self._boxed_call = True  # PyTorch's wrappers copy only an instance's own attributes
        self._positions = json.loads(key.removeprefix(_PREFIX))

    def post_compile(self, *args: Any) -> None:
        """There is nothing to prepare."""

    def __call__(self, inputs: list[Any]) -> tuple[Any, ...]:
        return tuple(None if at is None else inputs[at] for at in self._positions)
