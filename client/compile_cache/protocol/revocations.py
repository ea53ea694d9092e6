"""Defines the messages by which a machine learns which of its copies were withdrawn."""

from typing import Annotated

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Digest, Label, Seconds


class Holdings(Struct):
    """Is the body of `POST revocations`, which is answered by `Revocations`."""

    refs: Annotated[list[Ref], Meta(max_length=MAX_BATCH)]
    # Instead of `refs`, this asks for every quarantine, and all that was purged this recently.
    within_seconds: Seconds | None = None


class Revocation(Struct):
    ref: Ref
    withdrawal: Withdrawal
    remaining: list[Digest]  # the blobs of the variants that the entry has now


class Revocations(Struct):
    # Only entries that were ever purged or quarantined are listed.
    revocations: list[Revocation]
    # This changes with the namespaces that are read through. It is empty if the server does not
    # know `within_seconds`, or has too much to tell. The machine then names what it holds.
    scope: Label = ""
