"""Defines the named parts of a key, and says in a user's words how two sets of them differ."""

import re
from collections.abc import Mapping

# Parts map a subject ("input 0") to a value ("float32"). A value that must not or cannot be shown
# is a digest that starts with OPAQUE.
Parts = dict[str, str]

OPAQUE = "#"
_ENDS_IN_A_DIGEST = re.compile(r"\([0-9a-f]{8}\)$")


def differing(now: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    """Returns the subjects whose values differ, in the order of `now`."""
    return [subject for subject in {**now, **before} if now.get(subject) != before.get(subject)]


def describe_change(subject: str, now: str | None, before: str | None) -> str:
    if any(value and value.startswith(OPAQUE) for value in (now, before)):
        change = "is new" if before is None else "is gone" if now is None else "changed"
        return f"{subject} {change}"
    return f"{subject} is {'unset' if now is None else now}, was " + (
        "unset" if before is None else before
    )


def describe_changes(now: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    return [describe_change(s, now.get(s), before.get(s)) for s in differing(now, before)]


def most_telling_first(parts: Parts) -> Parts:
    """A digest of a whole module says less than a named value, such as the dtype behind it."""
    return dict(sorted(parts.items(), key=lambda part: bool(_ENDS_IN_A_DIGEST.search(part[1]))))
