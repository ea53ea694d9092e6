"""Messages by which a machine learns which of the copies that it holds were withdrawn."""

from typing import Annotated

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Digest


class Holdings(Struct):
    """POST revocations, answered by `Revocations`."""

    refs: Annotated[list[Ref], Meta(max_length=MAX_BATCH)]


class Revocation(Struct):
    ref: Ref
    withdrawal: Withdrawal
    # The blobs of the variants that the entry has now.
    remaining: list[Digest]


class Revocations(Struct):
    # Only entries that were ever purged or quarantined.
    revocations: list[Revocation]
