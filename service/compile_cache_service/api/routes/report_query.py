"""The query of a report, checked against the caller's rights."""

import math
from collections.abc import Mapping

from compile_cache.protocol.limits import MAX_TEXT_LENGTH
from compile_cache.protocol.reports import DEFAULT_PAGE, MAX_PAGE, parse_grouping
from compile_cache_service.access.caller import Caller
from compile_cache_service.api.routes.namespaces import readable_scope
from compile_cache_service.errors import Invalid, parse_or_invalid

_MAX_DIGITS = 15


class Query:
    """The parameters of a request for a report, limited to what the caller may read."""

    def __init__(self, given: Mapping[str, str], caller: Caller, *, paged: bool = True) -> None:
        self._given = given
        self._paged = paged
        self.scope = readable_scope(caller, given.get("namespace"))
        self.since = _age(given["since"]) if "since" in given else None

    def text(self, name: str) -> str | None:
        if len(self._given.get(name, "")) > MAX_TEXT_LENGTH:
            raise Invalid(f"{name} may have at most {MAX_TEXT_LENGTH} characters")
        return self._given.get(name)

    def whole_number(self, name: str) -> int | None:
        if name not in self._given:
            return None
        text = self._given[name].strip()
        if not text.isdecimal() or len(text) > _MAX_DIGITS:
            raise Invalid(f"{name} must be a whole number, not {text[:80]!r}")
        return int(text)

    def page(self, default_limit: int = DEFAULT_PAGE) -> slice:
        if not self._paged:
            return slice(None)
        limit, offset = self.whole_number("limit"), self.whole_number("offset") or 0
        if limit is not None and not 1 <= limit <= MAX_PAGE:
            raise Invalid(f"limit must be from 1 to {MAX_PAGE}")
        return slice(offset, offset + (limit or default_limit))

    def grouping(self) -> str:
        return parse_or_invalid(parse_grouping, self._given.get("by", "kind"))


def _age(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise Invalid(f"since must be a number of seconds above 0, such as 3600, not {text[:80]!r}")
    return seconds
