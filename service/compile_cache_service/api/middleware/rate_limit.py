"""A token bucket for each client."""

from collections import OrderedDict

from compile_cache_service.errors import TooManyRequests

# A job's ranks all start at once, so a client may spend this much of its rate in one go.
BURST_SECONDS = 10
MAX_CLIENTS = 10_000


class RateLimit:
    """Limits each client's requests a second. Only the event loop's thread may use it."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        # When each client's bucket will be full again; the client seen longest ago comes first.
        self._full_at: OrderedDict[str, float] = OrderedDict()

    def admit(self, client: str, now: float) -> None:
        if not self._per_second:
            return
        cost = 1 / self._per_second
        full_at = self._full_at[client] = max(self._full_at.get(client, now), now)
        self._full_at.move_to_end(client)
        if len(self._full_at) > MAX_CLIENTS:
            self._full_at.popitem(last=False)
        if (wait := full_at + cost - now - BURST_SECONDS) > 0:
            raise TooManyRequests(
                f"{client} may make {self._per_second} requests a second; see --rate-limit", wait
            )
        self._full_at[client] = full_at + cost
