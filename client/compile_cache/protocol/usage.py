"""Messages about the entries that jobs used, which their next runs fetch ahead.

These are hints and not entries. They are in no count, and a wrong one costs only a download.
"""

from typing import Annotated

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Count, KeyId, Label

Refs = Annotated[list[Ref], Meta(max_length=MAX_BATCH)]
# Digests of the job's label and of its script's name, the more telling first.
Names = Annotated[list[KeyId], Meta(max_length=4)]


class Usage(Struct, frozen=True, kw_only=True):
    """What one process looked up, less what those entries need: a lookup brings that anyway."""

    # Of the process, whose later word replaces its earlier.
    id: Label
    # Digests, by which a process guesses which usage will be its own.
    script: Label
    arguments: Label
    rank: Count
    refs: Refs
    # Compiled, but not fit to be stored, so that nobody need wait for them.
    unstorable: Refs = []


class Recall(Struct):
    """POST usage/recall, answered by `Recalled`."""

    names: Names


class Recalled(Struct):
    # In the order of the names, and newest first for each.
    usages: list[Usage]


class Remember(Struct):
    """POST usage/remember."""

    names: Names
    usage: Usage
