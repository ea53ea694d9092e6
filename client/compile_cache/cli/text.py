"""Puts numbers and users' text into words for a terminal."""

from collections.abc import Sequence

# Enough to name a key among many millions.
SHORT_KEY = 12


def printable(text: str) -> str:
    """Spells out escape codes, line breaks and the like, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def latency(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else duration(seconds)


def percent(fraction: float | None) -> str:
    """Says 0% and 100% only when they are exact."""
    if fraction is None:
        return "-"
    return f"{min(max(fraction, 0.001), 0.999) if 0 < fraction < 1 else fraction:.1%}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def aligned(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Columns that never fold, as numbers must not. `alignment` has "<" or ">" for each."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "<" else padding + cell

    return ["  ".join(map(padded, row, widths, alignment)).rstrip() for row in cells]
