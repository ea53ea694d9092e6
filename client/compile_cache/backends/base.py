"""Defines the interface between a session and the back end that stores its entries."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec import Struct

from compile_cache.errors import ServerError
from compile_cache.protocol.directory import Directory, DirectoryRequest
from compile_cache.protocol.entries import Blob, Found, Lookup, Offer, Quarantine, Ref, Verdict
from compile_cache.protocol.events import Report
from compile_cache.protocol.leases import Claim, Renewal, Ruling
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.parts import Parts
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.protocol.usage import Recall, Remember, Usage

# This callback gets the size of each piece of a blob as it arrives.
Progress = Callable[[int], None]
# This callback adds an amount to the named field of `Stats`, such as "round_trips".
Count = Callable[[str, int], None]
# A job waits for as long as bytes arrive at this rate.
USEFUL_BYTES_PER_SECOND = MIB
# A round of requests to a healthy object store takes no longer than this.
_ROUND_SECONDS = 0.25


def earn_time(progress: Progress) -> Callable[[], None]:
    """Returns a call for the end of each round of requests, which counts it as progress."""
    last = time.monotonic()

    def on_round() -> None:
        nonlocal last
        seconds, last = time.monotonic() - last, time.monotonic()
        progress(int(min(seconds, _ROUND_SECONDS) * USEFUL_BYTES_PER_SECOND))

    return on_round


class KeyDescription(Struct):
    """Has the fields of `EntryDetails` that a job needs to explain a miss."""

    function: str = ""
    parts: Parts = {}


class Backend(ABC):
    """Finds and keeps entries. Only the first four methods are required.

    Calls may block, come from any thread, and raise nothing but ServerError. The session bounds
    how long the job waits for them, and checks every digest and signature itself.
    """

    # With `refuses_token` the job may not even read, and then its local copies are not used.
    refuses_writes = refuses_token = False
    # The uploader sets this to time.monotonic() whenever a blob or an entry is accepted.
    written_at = 0.0
    # The job's events are sent at most this often, and at its end.
    report_seconds = 0.0
    remedy_for_denial = "Give the job a token that may write"

    def __init__(self) -> None:
        # The last answer for each of these may lack variants, which asking again would bring.
        self.incomplete: set[Ref] = set()
        # The answer that is being given has no variants for these, because of these faults.
        self.unanswered: dict[Ref, ServerError] = {}

    @abstractmethod
    def lookup(
        self,
        request: Lookup,
        progress: Progress,
        on_found: Callable[[Found], None],
        on_blob: Callable[[Blob, bytes], None],
    ) -> None:
        """Answers for every key with one `on_found`, and may then send blobs to `on_blob`."""

    @abstractmethod
    def download(self, blob: Blob, progress: Progress) -> bytes | None:
        """Returns the blob's bytes, or None if it is gone."""

    @abstractmethod
    def upload(self, blob: Blob, data: bytes) -> None:
        """Keeps a blob, which a manifest is about to name."""

    @abstractmethod
    def publish(self, offers: list[Offer]) -> list[Verdict]:
        """Keeps each manifest whose blob it holds, and answers "needs_blob" for the others."""

    # Leases are optional. Without them, each process that misses compiles.

    def claim(self, claim: Claim) -> Ruling:
        return Ruling("open")

    def renew(self, renewal: Renewal) -> None:
        return None

    # Reports are optional. Without them, only the job's own statistics tell what happened.

    def report(self, report: Report) -> None:
        return None

    def quarantine(self, request: Quarantine) -> None:
        return None

    # Prefetching is optional. Without it, each key is asked for when it is needed.

    def recall(self, request: Recall) -> list[Usage]:
        return []

    def remember(self, request: Remember) -> None:
        return None

    def describe_key(self, ref: Ref) -> KeyDescription | None:
        """Tells what a stored key was made from, which a lookup's answer leaves out."""
        return None

    def has_news_of_usage(self) -> bool:
        """Tells whether `remember` is worth calling even for a list that is stored already."""
        return False

    def directory(self, request: DirectoryRequest) -> Directory:
        return Directory(None)

    # Revocations are optional. Without them, a purged copy goes when its key is next looked up.

    def revocations(self, holdings: Holdings) -> Revocations:
        return Revocations([])
