"""Runs a few functions of a large module without importing the rest of it.

In torch 2.11 to 2.16, the helpers that record CUDA graphs are in the module of Inductor's compiler.
"""

import __future__

import ast
import builtins
import copy
import functools
import importlib.util
from pathlib import Path
from typing import Any

import torch


class _Excerpt(dict[str, Any]):
    """Stands for a module's globals, and runs each definition or import when it is first needed."""

    def __init__(self, module: str) -> None:
        spec = importlib.util.find_spec(module)
        assert spec and spec.origin
        super().__init__(__name__=module, __package__=spec.parent, __file__=spec.origin)
        self._statements: dict[str, ast.stmt] = {}
        for statement in ast.parse(Path(spec.origin).read_bytes()).body:
            if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
                self._statements[statement.name] = statement
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                for alias in statement.names:
                    (alone := copy.copy(statement)).names = [alias]
                    self._statements.setdefault(alias.asname or alias.name.split(".")[0], alone)

    def __missing__(self, name: str) -> Any:
        if statement := self._statements.pop(name, None):
            flags = __future__.annotations.compiler_flag
            exec(compile(ast.Module([statement], []), self["__file__"], "exec", flags), self)
            return self[name]
        if name in vars(builtins):
            raise KeyError(name)  # Python looks there next
        # Anything else may hold state, of which there must be one copy.
        return getattr(torch._dynamo.disable(importlib.import_module)(self["__name__"]), name)


@functools.cache
def globals_of(module: str) -> dict[str, Any]:
    return _Excerpt(module)
