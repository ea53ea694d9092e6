"""Rebinds loaded code to the reader's names for its process groups."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compile_cache.hooks.graph_key import operators
from compile_cache.hooks.graph_key.dependencies import GROUP_NAMES
from compile_cache.hooks.graph_key.process_groups import ARGUMENT, name_position
from compile_cache.hooks.graphs.graph import Graph
from compile_cache.keys.ownership import attribute_at


def _named_groups(tree: ast.AST) -> Iterator[ast.Constant]:
    """Yields the group names in the collectives that generated Python calls."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and (path := ast.unparse(call.func).split("."))[:2] == [
            "torch",
            "ops",
        ]:
            target = attribute_at(torch.ops, ".".join(path[2:]))
            if operators.is_operator(target) and (position := name_position(target)) is not None:
                by_keyword = [word.value for word in call.keywords if word.arg == ARGUMENT]
                for argument in (*call.args[position : position + 1], *by_keyword):
                    if isinstance(argument, ast.Constant):
                        yield argument


def _rename(source: str, names: Mapping[str, str]) -> str:
    lines = source.encode().splitlines(keepends=True)  # ast counts columns in bytes
    found = sorted(_named_groups(ast.parse(source)), key=lambda c: (c.lineno, c.col_offset))
    for constant in reversed(found):
        line = lines[constant.lineno - 1]
        name = repr(names.get(str(constant.value), constant.value)).encode()
        lines[constant.lineno - 1] = (
            line[: constant.col_offset] + name + line[constant.end_col_offset :]
        )
    return b"".join(lines).decode()


def pin_unless_rebindable(graph: Graph, source: str) -> None:
    """Makes an entry depend on its groups' names if its code holds one that we would not find."""
    if not (groups := graph.key.groups):
        return
    tree = ast.parse(source)
    found = [constant.value for constant in _named_groups(tree)]
    mentions = [n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n.value in groups]
    if (
        torch._inductor.config.cpp_wrapper
        or set(found) != set(groups)
        or len(mentions) != len(found)
    ):
        graph.dependencies.add(GROUP_NAMES)


def rebind(entry: Any, names: Mapping[str, str]) -> None:
    if hasattr(entry, "source_code"):
        entry.source_code = _rename(entry.source_code, names)
        entry.cache_key = torch._inductor.codecache.code_hash(entry.source_code)
    elif entry.serialized_bw_module:  # compiled autograd traces this
        module = entry.serialized_bw_module.args[0]
        module["_code"] = _rename(module["_code"], names)


def details_for(graph: Graph, needed: list[Graph]) -> dict[str, list[str]]:
    """Lists an AOTAutograd entry's groups. One that only tracing found is pinned to its name."""
    details = {"groups": graph.key.groups}
    for inner in needed:
        details[f"groups of {inner.lookup.key}"] = inner.key.groups
        if GROUP_NAMES in inner.dependencies:
            graph.dependencies.add(GROUP_NAMES)
        for name in set(inner.key.groups) - set(graph.key.groups):
            graph.dependencies.add(f"group {name}")
    return details


def of_needed_graph(details: Mapping[str, list[str]], key: str, ours: list[str]) -> list[str]:
    names = dict(zip(details.get("groups", []), ours, strict=False))
    return [names.get(name, name) for name in details.get(f"groups of {key}", [])]
