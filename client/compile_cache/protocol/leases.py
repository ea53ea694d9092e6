"""Messages by which one process compiles an entry while the others wait for it."""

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
    # Made up by the claimant, anew for each lease.
    holder: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    # Set when the variant is known before it is compiled. Otherwise the lease is on the key.
    variant: VariantId | None = None


class Proposal(Struct):
    """A small result that is on its way to the store. Claims carry it encoded."""

    manifest: Manifest
    blob: bytes


class Claim(Struct):
    """POST leases/claim, answered by a `Ruling`. A waiter repeats it."""

    lease: Lease
    # The editions that the claimant has seen, and cannot use.
    known: Annotated[list[Label], Meta(max_length=MAX_BATCH)] = []
    # False for a process that would not publish what it compiled.
    take: bool = True
    # For a result that the claimant has already. Nobody waits: the first proposal is the ruling's.
    proposal: Annotated[bytes, Meta(max_length=MAX_PROPOSAL_BYTES)] = b""


# stored: there is an edition that the claimant has not seen. granted: it holds the lease.
# held: another does. open: nobody is expected to publish, so there is nothing to wait for.
State = Literal["stored", "granted", "held", "open"]


class Ruling(Struct, omit_defaults=True):
    state: State
    # With "held": what another process proposed first.
    proposal: bytes = b""


Leases = Annotated[list[Lease], Meta(max_length=MAX_BATCH)]


class Renewal(Struct):
    """POST leases/renew: how each of a holder's leases stands."""

    working: Leases = []
    published: Leases = []
    # Nothing will come of these, so the waiters all compile at once and not one after another.
    abandoned: Leases = []


def edition_of(manifest: Manifest) -> str:
    """Changes when a variant is replaced by one that a reader might judge differently."""
    signature = manifest.signature.value[:8].hex() if manifest.signature else ""
    return f"{manifest.variant}/{manifest.blob.digest}/{signature}"
