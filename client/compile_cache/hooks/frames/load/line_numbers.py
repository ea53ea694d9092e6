"""Moves stored code to this copy of the function's lines, so that tracebacks point at them.

A comment or a blank line moves the lines and leaves the bytecode as it was.
"""

import sys
import types
from typing import Any

import torch


def _positions(code: types.CodeType) -> list[Any]:
    """Returns a position for each unit of bytecode. On Python 3.10 that is its line alone."""
    if sys.version_info >= (3, 11):
        return list(code.co_positions())
    return [(line,) for start, end, line in code.co_lines() for _ in range(start, end, 2)]


class Lines:
    def __init__(self, code: types.CodeType, writers_table: bytes) -> None:
        self._positions: dict[Any, Any] = {}
        if code.co_linetable != writers_table:
            theirs = _positions(code.replace(co_linetable=writers_table))
            self._positions = dict(zip(theirs, _positions(code), strict=False))
        self._lines = {theirs[0]: ours[0] for theirs, ours in self._positions.items()}

    def here(self, line: int) -> int:
        return self._lines.get(line) or line

    def moved(self, code: types.CodeType) -> types.CodeType:
        if not self._positions:
            return code
        first = self.here(code.co_firstlineno)
        positions = [self._position(position) for position in _positions(code)]
        return code.replace(co_firstlineno=first, co_linetable=_table(first, positions))

    def _position(self, theirs: Any) -> Any:
        """Code that Dynamo added has a line of the function's, and no columns."""
        return self._positions.get(theirs) or (self.here(theirs[0]), None, None, None)


def _table(first_line: int, positions: list[Any]) -> bytes:
    writers = torch._dynamo.bytecode_transformation
    if sys.version_info >= (3, 11):
        from dis import Positions

        table, update = writers.linetable_311_writer(first_line)
        for position in positions:
            update(Positions(*position), 1)
    else:
        table, update, end = writers.linetable_writer(first_line)
        for unit, position in enumerate(positions):
            if position[0] is not None:
                update(position[0], 2 * unit)
        end(2 * len(positions))
    return bytes(table)
