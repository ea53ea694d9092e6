"""Reads from a function's bytecode what it can see of the world outside it."""

import dis
import functools
import inspect
import types
from dataclasses import dataclass

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "NOP", "NOT_TAKEN")
_MEANINGFUL_FLAGS = ~(inspect.CO_NESTED | getattr(inspect, "CO_HAS_DOCSTRING", 0))


@dataclass(frozen=True)
class Read:
    """A use of a global or closure variable, such as `os.environ.get("SCALE")`."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]
    # The string constant that follows, which for the environment is the variable's name.
    argument: str | None


@dataclass(frozen=True)
class Reading:
    # The instructions, without line numbers, docstrings or the names of local variables.
    meaning: tuple[object, ...]
    reads: tuple[Read, ...]
    # (level, module) for each import statement.
    imports: tuple[tuple[int, str], ...]
    # Every attribute and global name that the code mentions.
    names: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def read_code(code: types.CodeType) -> Reading:
    """Covers the functions, lambdas and comprehensions nested in `code` too."""
    steps = _instructions(code)
    arguments = code.co_argcount + code.co_kwonlyargcount
    # Argument names stay: callers may pass them by keyword.
    meaning: list[object] = [
        code.co_varnames[:arguments],
        code.co_argcount,
        code.co_posonlyargcount,
        code.co_flags & _MEANINGFUL_FLAGS,
        getattr(code, "co_exceptiontable", b""),
    ]
    reads: list[Read] = []
    imports: list[tuple[int, str]] = []
    names = list(code.co_names)
    for index, step in enumerate(steps):
        if isinstance(step.argval, types.CodeType):
            nested = read_code(step.argval)
            meaning.append(nested.meaning)
            reads += (r for r in nested.reads if r.is_global or r.name in code.co_freevars)
            imports += nested.imports
            names += nested.names
            continue
        by_value = step.opcode in dis.hasconst or step.opcode in dis.hasname
        # Python 3.11 does not resolve KW_NAMES.
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        meaning.append((step.opname, value if by_value else step.arg))
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            reads.append(_read_at(steps, index, is_global=True))
        elif step.opcode in dis.hasfree and step.opname.startswith("LOAD_"):
            if step.argval in code.co_freevars and step.opname != "LOAD_CLOSURE":
                reads.append(_read_at(steps, index, is_global=False))
        elif step.opname == "IMPORT_NAME":
            imports.append((steps[index - 2].argval, step.argval))
    return Reading(
        tuple(meaning),
        *(tuple(dict.fromkeys(found)) for found in (reads, imports, names)),  # type: ignore[arg-type]
    )


def _read_at(steps: list[dis.Instruction], index: int, *, is_global: bool) -> Read:
    end = index + 1
    while steps[end].opname in _ATTRIBUTE_LOADS:
        end += 1
    argument = None
    if steps[end].opname == "LOAD_CONST" and isinstance(steps[end].argval, str):
        # A constant that is only the start of an expression names no variable.
        after = steps[end + 1]
        ends_argument = after.opname in ("LOAD_CONST", "PRECALL", "BINARY_SUBSCR", "CALL")
        if ends_argument or after.opname.startswith("CALL_") or after.argrepr == "[]":
            argument = steps[end].argval
    attributes = tuple(step.argval for step in steps[index + 1 : end])
    return Read(steps[index].argval, is_global, attributes, argument)
