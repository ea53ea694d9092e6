"""Notices when Redis may have forgotten writes that it acknowledged.

A promoted replica may have lagged, a restarted Redis may have loaded an old snapshot, and one with
an `allkeys` policy drops keys when full. Each starts a new epoch: the index is marked incomplete,
to be rebuilt from the store, and the leases of earlier epochs no longer count.
"""

import logging
import time
import uuid
from typing import Any

import redis

# Allows for replicas' clocks, and for the time between a write's arrival in the store and here.
_MARGIN_SECONDS = 1.0
_TIGHT = 0.8
# KEYS are the epoch and the mark of completeness. ARGV is the primary, the time of the caller's
# last write to another one, the time now, and a name for a new epoch. DEL comes first because a
# full Redis lets a script go on once it has written.
_ENTER = """
local primary, since = unpack(redis.call('HMGET', KEYS[1], 'primary', 'since'))
if primary == ARGV[1] and tonumber(ARGV[2]) <= tonumber(since or 0) then return 0 end
local was_complete = redis.call('DEL', KEYS[2])
redis.call('HSET', KEYS[1], 'primary', ARGV[1], 'since', ARGV[3], 'name', ARGV[4])
return was_complete
"""

log = logging.getLogger(__name__)


class PrimaryWatch:
    """Checks which Redis a connection leads to, and starts a new epoch when that has changed."""

    def __init__(self, epoch_key: str, complete_key: str) -> None:
        self.epoch_key = epoch_key
        self.complete_key = complete_key
        # Changes whenever Redis may have lost data.
        self.primary = ""
        # Its maxmemory, or 0, and what it uses of that.
        self.limit = self._used = 0
        self._policy = "noeviction"
        self._last_write = 0.0

    @property
    def is_tight(self) -> bool:
        return 0 < self.limit * _TIGHT < self._used

    def advice(self) -> list[str]:
        found = []
        if self.is_tight:
            found.append(
                f"Redis is too small: over {_TIGHT:.0%} of its maxmemory of "
                f"{self.limit / 1e6:,.0f} MB is in use; raise that, or lower --max-size"
            )
        if self.limit and self._policy != "noeviction":
            found.append(
                f"Redis evicts keys when it is full, by its maxmemory-policy {self._policy}, and "
                "so loses statistics and leases or the whole index; set it to noeviction"
            )
        return found

    def note_write(self, growth: int = 0) -> None:
        """`growth` counts until Redis is next asked, as a second of publishes could fill it."""
        self._used += max(0, growth)
        self._last_write = time.time() + _MARGIN_SECONDS

    def on_connect(self, connection: Any) -> None:
        """Checks a new connection before anything else uses it."""
        connection.on_connect()
        self.check(connection)

    def check(self, connection: Any) -> None:
        connection.send_command("INFO")
        lines = connection.read_response().decode().splitlines()
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        if info.get("role", "master") != "master":
            raise redis.ConnectionError("it is a replica, not the primary")
        self.limit, self._used = int(info.get("maxmemory", 0)), int(info.get("used_memory", 0))
        self._policy = info.get("maxmemory_policy", "noeviction")
        primary = _identity(info)
        # While two primaries were up, this server may have written to the one that lost.
        last_write = self._last_write if primary != self.primary else 0.0
        keys = [self.epoch_key, self.complete_key]
        arguments = [primary, last_write, time.time(), uuid.uuid4().hex]
        connection.send_command("EVAL", _ENTER, len(keys), *keys, *arguments)
        if connection.read_response():
            log.warning("Redis failed over, restarted or evicted keys; the index will be rebuilt")
        self.primary = primary


def _identity(info: dict[str, str]) -> str:
    evicts_any_key = info.get("maxmemory_policy", "").startswith("allkeys")
    # A promotion sets the second replication id. The first also changes when a replica joins.
    parts = [info.get("run_id", ""), info.get("master_replid2", "")]
    return "/".join([*parts, info.get("evicted_keys", "0") if evicts_any_key else "0"])
