"""Finds a function's original code while change_reach.py has it instrumented."""

from types import CodeType, FunctionType

# This maps each copy's id to its original. It holds the copy too, so that the id is not reused.
originals: dict[int, tuple[CodeType, CodeType]] = {}


def code_of(function: FunctionType) -> CodeType:
    code = function.__code__
    return originals.get(id(code), (code,))[0]
