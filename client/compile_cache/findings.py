"""What one of `cachectl doctor`'s checks came to."""

from typing import Literal

from msgspec import Struct

Status = Literal["ok", "warning", "failed", "skipped"]


class Finding(Struct):
    check: str
    status: Status
    detail: str
    # Every warning and failure has one.
    fix: str = ""


def ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "warning", detail, fix)


def failed(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "failed", detail, fix)


def skipped(check: str, why: str) -> Finding:
    return Finding(check, "skipped", why)
