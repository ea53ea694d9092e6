"""Takes the writes of a job that has only archives to read, and keeps them on this host."""

from compile_cache.backends.base import Count
from compile_cache.backends.direct import DirectBackend
from compile_cache.protocol.entries import Offer, Verdict
from compile_cache.protocol.usage import Remember
from compile_cache.settings import Settings


class ScratchBackend(DirectBackend):
    """Keeps reports for `cachectl`, and leases. Ranks share results through their local copies."""

    def __init__(self, settings: Settings, count: Count) -> None:
        super().__init__(str(settings.host_folder(settings.url)), settings, count, may_create=False)

    def publish(self, offers: list[Offer]) -> list[Verdict]:
        return ["exists"] * len(offers)

    def remember(self, request: Remember) -> None:
        return None
