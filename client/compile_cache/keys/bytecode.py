"""Finds the globals, closure variables and imports that a function's bytecode reads."""

import bisect
import dis
import functools
import inspect
import types
from dataclasses import dataclass

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
# These are listed by name, because `dis.hasfree` differs between Python releases.
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_CALLS = ("CALL", "PRECALL", "CALL_FUNCTION", "CALL_METHOD")
JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
# These show a function the names of its variables.
_INTROSPECTION = frozenset({"locals", "vars", "dir"})
_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "NOP", "NOT_TAKEN")
_MEANINGFUL_FLAGS = ~(inspect.CO_NESTED | getattr(inspect, "CO_HAS_DOCSTRING", 0))


@dataclass(frozen=True)
class Read:
    """Describes one use of a global or closure variable, such as `os.environ.get("SCALE")`."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]
    # This is the string constant that follows, such as an environment variable's name.
    argument: str | None
    is_called_without_arguments: bool
    # The code only tests or changes membership, so the order of a set does not matter.
    is_searched: bool = False
    # The code only asks whether it is None, as it does of a module that is optional.
    is_compared_with_none: bool = False


@dataclass(frozen=True)
class Import:
    level: int
    module: str
    taken: tuple[str, ...]  # the names after `from module import`


@dataclass(frozen=True)
class Reading:
    # These are the instructions, without line numbers, docstrings or the names of variables.
    meaning: tuple[object, ...]
    reads: tuple[Read, ...]
    imports: tuple[Import, ...]
    names: tuple[str, ...]  # every attribute and global name that the code mentions
    # The code may iterate over these attributes, and not only test or change their members.
    walked: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _PADDING]


def read_code(code: types.CodeType, *, has_defaults: bool = True) -> Reading:
    """Reads the code, with the functions, lambdas and comprehensions that are nested in it."""
    reader = _Reader()
    meaning = reader.read(code, has_defaults=has_defaults)
    reads, imports, names = tuple(reader.reads), tuple(reader.imports), tuple(reader.names)
    return Reading(meaning, reads, imports, names, frozenset(reader.walked))


class _Reader:
    def __init__(self) -> None:
        self.reads: dict[Read, None] = {}
        self.imports: dict[Import, None] = {}
        self.names: dict[str, None] = {}
        self.walked: set[str] = set()
        self._globals: dict[str, int] = {}

    def read(self, code: types.CodeType, *, has_defaults: bool = True) -> tuple[object, ...]:
        steps = _instructions(code)
        self.names.update(dict.fromkeys(code.co_names))
        meaning = [
            _signature(code, has_defaults=has_defaults),
            code.co_flags & _MEANINGFUL_FLAGS,
            _handlers(code, steps),
        ]
        if any(step.opname in _GLOBAL_LOADS and step.argval in _INTROSPECTION for step in steps):
            meaning.append((code.co_varnames, code.co_cellvars, code.co_freevars))
        if "__class__" in code.co_freevars:  # before Python 3.12, super() reads it unseen
            self.reads[Read("__class__", False, (), None, False)] = None
        meaning += ((step.opname, self._operand(code, steps, i)) for i, step in enumerate(steps))
        return tuple(meaning)

    def _operand(self, code: types.CodeType, steps: list[dis.Instruction], index: int) -> object:
        step = steps[index]
        if step.opcode in dis.hasconst:
            constant = code.co_consts[step.arg or 0]  # Python 3.11 does not resolve KW_NAMES
            if type(constant) is frozenset and _is_searched(steps[index + 1]):
                return "one of", *sorted(map(repr, constant))
            return self.read(constant) if isinstance(constant, types.CodeType) else constant
        if step.opname in _ATTRIBUTE_LOADS and not _is_searched(steps[index + 1]):
            self.walked.add(step.argval)
        if step.opcode in JUMPS:
            return _position(steps, step.argval)
        if step.opname in _GLOBAL_LOADS:
            self.reads[_read_at(steps, index, is_global=True)] = None
        elif step.opname in _CELL_LOADS:
            if step.argval in code.co_freevars:
                self.reads[_read_at(steps, index, is_global=False)] = None
        elif step.opname == "IMPORT_NAME":
            level, taken = (before.argval for before in steps[index - 2 : index])
            self.imports[Import(level, step.argval, taken or ())] = None
        if step.opname.endswith("_GLOBAL"):  # its value counts, and not its name
            return self._globals.setdefault(step.argval, len(self._globals))
        return step.argval if step.opcode in dis.hasname else step.arg


def _position(steps: list[dis.Instruction], offset: int) -> int:
    """Turns a byte offset into an index among the instructions, which leave out padding."""
    return bisect.bisect_left(steps, offset, key=lambda step: step.offset)


def _handlers(code: types.CodeType, steps: list[dis.Instruction]) -> tuple[object, ...]:
    return tuple(
        (*(_position(steps, at) for at in (entry.start, entry.end, entry.target)), *entry[3:])
        for entry in getattr(dis.Bytecode(code), "exception_entries", ())
    )


def _signature(code: types.CodeType, *, has_defaults: bool) -> tuple[object, ...]:
    """Describes the parameters. Callers may pass them by keyword, so their names can matter.

    Where every argument must be passed, two functions that accept one call bind it alike if their
    names sort alike, so that order is enough.
    """
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    counts = code.co_argcount, code.co_posonlyargcount
    if has_defaults or code.co_kwonlyargcount or code.co_flags & inspect.CO_VARKEYWORDS:
        return counts, names
    return counts, tuple(map(names.index, sorted(names)))


def _read_at(steps: list[dis.Instruction], index: int, *, is_global: bool) -> Read:
    end = index + 1
    while steps[end].opname in _ATTRIBUTE_LOADS:
        end += 1
    attributes = tuple(step.argval for step in steps[index + 1 : end])
    is_bare_call = _is_call(steps[end], arguments=0)
    argument = _first_argument(steps[end : end + 3])
    is_searched = _is_searched(steps[end])
    uses = is_bare_call, is_searched, _is_none_test(steps[end : end + 2])
    return Read(steps[index].argval, is_global, attributes, argument, *uses)


def _is_none_test(steps: list[dis.Instruction]) -> bool:
    first, last = steps[0], steps[-1]
    if first.opname == "LOAD_CONST":
        return first.argval is None and last.opname == "IS_OP"
    return first.opname.startswith("POP_JUMP") and first.opname.endswith("_NONE")


def _is_searched(next_step: dis.Instruction) -> bool:
    is_method = next_step.opname in _ATTRIBUTE_LOADS and next_step.argval in ("add", "discard")
    return is_method or next_step.opname == "CONTAINS_OP"


def _is_call(step: dis.Instruction, *, arguments: int) -> bool:
    return step.opname in _CALLS and step.arg == arguments


def _first_argument(steps: list[dis.Instruction]) -> str | None:
    """Returns NAME from `["NAME"]`, `("NAME")` or `("NAME", default)`, but not `("NAME" + x)`."""
    first, *rest = steps
    if first.opname != "LOAD_CONST" or not isinstance(first.argval, str):
        return None
    after = rest[0]
    if after.opname.startswith("LOAD_") and after.opname not in _ATTRIBUTE_LOADS:
        # With any other count, the constant is an argument of some other function.
        return first.argval if _is_call(rest[1], arguments=2) else None
    is_subscript = after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"
    return first.argval if is_subscript or _is_call(after, arguments=1) else None
