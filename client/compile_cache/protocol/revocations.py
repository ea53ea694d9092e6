"""Messages by which a machine learns which of the copies that it holds were withdrawn."""

from typing import Annotated

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Digest, Label, Seconds


class Holdings(Struct):
    """POST revocations, answered by `Revocations`."""

    refs: Annotated[list[Ref], Meta(max_length=MAX_BATCH)]
    # In the place of `refs`: asks for every quarantine, and all that was purged this recently.
    within_seconds: Seconds | None = None


class Revocation(Struct):
    ref: Ref
    withdrawal: Withdrawal
    # The blobs of the variants that the entry has now.
    remaining: list[Digest]


class Revocations(Struct):
    # Only entries that were ever purged or quarantined.
    revocations: list[Revocation]
    # Changes with the namespaces that are read through. Empty from a server that does not know
    # `within_seconds`, and when there is too much to tell: the machine then names what it holds.
    scope: Label = ""
