"""Defines the result of one of `cachectl doctor`'s checks."""

from collections.abc import Callable
from typing import Literal, get_args

from msgspec import Struct

Status = Literal["ok", "warning", "failed", "skipped"]


class Finding(Struct):
    check: str
    status: Status
    detail: str
    fix: str = ""  # every warning and failure has one

    def __post_init__(self) -> None:
        """Makes the detail a sentence. A leading URL, path, flag or variable keeps its spelling."""
        start = (
            self.detail[:1].upper() if self.detail.partition(" ")[0].isalpha() else self.detail[:1]
        )
        self.detail = start + self.detail[1:].rstrip(".") + "."


def _maker(status: Status) -> Callable[..., Finding]:
    return lambda check, detail, fix="": Finding(check, status, detail, fix)


ok, warning, failed, skipped = map(_maker, get_args(Status))
