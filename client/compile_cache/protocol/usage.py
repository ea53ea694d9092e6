"""Defines the messages about the entries that jobs used, which their next runs prefetch.

These are hints and not entries. They are in no count, and a wrong one costs only a download.
"""

from typing import Annotated

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Count, KeyId, Label

Refs = Annotated[list[Ref], Meta(max_length=MAX_BATCH)]
# Names are digests of the job's label and of its script's name, the more specific first.
Names = Annotated[list[KeyId], Meta(max_length=4)]


class Usage(Struct, frozen=True, kw_only=True):
    """Lists what one process looked up, without the entries that a lookup brings along anyway."""

    # This identifies the process, whose later record replaces its earlier one.
    id: Label
    # A process compares these digests with its own, to guess which usage to prefetch.
    script: Label
    arguments: Label
    rank: Count
    refs: Refs
    # These were compiled but could not be stored, so nobody need wait for them.
    unstorable: Refs = []


class Recall(Struct):
    """Is the body of `POST usage/recall`, which is answered by `Recalled`."""

    names: Names


class Recalled(Struct):
    usages: list[Usage]  # in the order of the names, and newest first for each


class Remember(Struct):
    """Is the body of `POST usage/remember`."""

    names: Names
    usage: Usage
