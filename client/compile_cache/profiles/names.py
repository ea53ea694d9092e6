"""Gives frames names that survive a moved checkout and edits to other functions."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType

from compile_cache.keys.bytecode import read_code
from compile_cache.keys.fingerprint import fingerprint
from compile_cache.settings import as_label


class FrameNames:
    """Tells apart the same frames as Dynamo does, which goes by file, line and closure."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._uses: Counter[str] = Counter()

    def name(self, code: CodeType, closure: Iterable[CellType], resumed_at: int | None) -> str:
        """Names a frame. `resumed_at` is the line of the graph break that it follows, if any."""
        codes = [code, *_enclosed_code(closure)]
        place = resumed_at, *((c.co_filename, c.co_firstlineno, c.co_name) for c in codes)
        if place not in self._names:
            name = _describe(codes, resumed_at)
            self._uses[name] += 1
            # Functions that differ only in location are numbered in the order that they compile.
            count = self._uses[name]
            self._names[place] = name if count == 1 else f"{name} ({count})"
        return self._names[place]


def _enclosed_code(closure: Iterable[CellType]) -> Iterator[CodeType]:
    """Yields the functions in a closure, since they tell one decorator's wrappers apart."""
    for cell in closure:
        with suppress(ValueError):  # not yet assigned
            value = cell.cell_contents
            function = value.__func__ if type(value) is MethodType else value
            if type(function) is FunctionType:
                yield function.__code__


def _describe(codes: list[CodeType], resumed_at: int | None) -> str:
    own, *enclosed = (getattr(code, "co_qualname", code.co_name) for code in codes)
    name = f"{PurePath(codes[0].co_filename).stem}.{own}"
    if enclosed:
        name += f" around {', '.join(enclosed)}"
    if resumed_at is not None:
        name += f" from line +{resumed_at - codes[0].co_firstlineno}"
    digest = fingerprint([read_code(code).meaning for code in codes], lenient=True)
    return f"{as_label(name)} {digest[:9]}"
