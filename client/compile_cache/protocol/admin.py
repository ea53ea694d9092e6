"""Defines the messages for operators, which are JSON so that curl and a browser can read them."""

import re
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from compile_cache.protocol.entries import Source
from compile_cache.protocol.inventory import EntryRow
from compile_cache.protocol.names import Label, Seconds

JSON_CONTENT_TYPE = "application/json"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8471
PURGE_SAMPLE = 20


# Unknown fields are refused, because ignoring a filter would widen the purge.
class Purge(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Removes the variants that match every filter given. With no filter, `all` must be set."""

    key: Label | None = None
    namespace: Label | None = None
    kind: Label | None = None
    job: Label | None = None
    # This is a token's name. The quarantines that the token asked for are lifted too.
    writer: Label | None = None
    torch_version: Label | None = None
    older_than_seconds: Seconds | None = None
    all: bool = False
    dry_run: bool = False
    # This asks for an answer within seconds. Send its `next` as `after`, until that is None.
    stepwise: bool = False
    after: Label | None = None


class Purged(Struct, kw_only=True):
    dry_run: bool = False
    entries: int = 0
    variants: int = 0
    stored_bytes: int = 0
    quarantines_lifted: int = 0
    pinned: int = 0  # how many of the entries were pinned
    sample: list[EntryRow] = []  # the first few of the entries, for a preview
    # A stepwise purge counts each step apart. `progress` runs from 0 to 1 over all of them.
    next: str | None = None
    progress: float = 1.0
    # A preview counts the other pinned entries that need some of them, if there are any.
    needed_by_pins: int | UnsetType = UNSET


Cause = Literal[
    "first_seen", "changed", "no_variant", "purged", "evicted", "quarantined", "unknown", "reported"
]


class Difference(Struct, frozen=True):
    subject: str
    now: str | None
    before: str | None


class Explanation(Struct, kw_only=True):
    """Says why a lookup was not a hit. Events with the same explanation are folded into one."""

    namespace: str
    kind: str
    function: str
    outcome: str
    cause: Cause
    reasons: list[str]
    remedy: str = ""
    # For the cause "changed", these give the nearest entry and how it differs.
    nearest_key: str | None = None
    differences: list[Difference] = []
    keys: list[str] = []
    jobs: list[str] = []
    ranks: list[int] = []
    events: int = 0
    # This is the time of the earliest event, in seconds since the epoch.
    time: float = 0.0
    run: int = 0  # the number of the job's run that had that event, if it is known
    where: str = ""  # the user's file and line
    advice: str = ""  # what to do, where the job gave no `remedy`


class EntrySummary(Struct, kw_only=True):
    namespace: str
    kind: str
    key: str
    function: str = ""
    variants: int = 0
    stored_bytes: int = 0
    # This process wrote the newest variant.
    writer: Source | None = None
    status: str = ""


class Explained(Struct, kw_only=True):
    key: str | None = None
    job: str | None = None
    entries: list[EntrySummary] = []  # what is stored under `key` now
    outcomes: dict[str, int] = {}  # events by outcome, named as in `Counts`
    explanations: list[Explanation] = []
    # These misses of a job are counted by kind, and not explained one by one.
    routine_misses: dict[str, int] = {}


def parse_key_prefix(text: str) -> str:
    prefix = text.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{1,64}", prefix):
        raise ValueError(f"the key {text[:80]!r} must be 1 to 64 hexadecimal digits")
    return prefix
