"""Defines the messages by which one process compiles an entry while the others wait for it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Label, VariantId

# A lease lapses this long after it was granted or renewed.
LEASE_SECONDS = 6.0
MAX_PROPOSAL_BYTES = 64 << 10


class Lease(Struct, frozen=True):
    ref: Ref
    # The client makes up a new random id for each lease.
    holder: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    # This is set if the variant is known before it is compiled. Otherwise the lease is on the key.
    variant: VariantId | None = None


class Proposal(Struct):
    """Holds a small result that is on its way to the store. Claims carry it encoded."""

    manifest: Manifest
    blob: bytes


class Claim(Struct):
    """Is the body of `POST leases/claim`, answered by a `Ruling`. A waiting client repeats it."""

    lease: Lease
    # The client has seen these editions, and cannot use them.
    known: Annotated[list[Label], Meta(max_length=MAX_BATCH)] = []
    take: bool = True  # False for a process that would not publish what it compiled
    # This offers a result that the client has already. Nobody waits, as the first proposal wins.
    proposal: Annotated[bytes, Meta(max_length=MAX_PROPOSAL_BYTES)] = b""


# "stored" means that there is an edition the client has not seen, "granted" that it has the lease,
# "held" that another has, and "open" that nobody is expected to publish.
State = Literal["stored", "granted", "held", "open"]


class Ruling(Struct, omit_defaults=True):
    state: State
    # If the state is "held", this is what another process proposed first.
    proposal: bytes = b""


Leases = Annotated[list[Lease], Meta(max_length=MAX_BATCH)]


class Renewal(Struct):
    """Tells `POST leases/renew` how each of a holder's leases stands."""

    working: Leases = []
    published: Leases = []
    # Nothing will come of these, so the waiters all compile at once and not one after another.
    abandoned: Leases = []


def edition_of(manifest: Manifest) -> str:
    """Returns an id that changes when a variant is replaced with another blob or signature."""
    signature = manifest.signature.value[:8].hex() if manifest.signature else ""
    return f"{manifest.variant}/{manifest.blob.digest}/{signature}"
