"""Merges a transaction's commands by key, since redis-py spends more on a command than Redis."""

from collections import defaultdict
from typing import Any


class Merger:
    """Is only for commands whose order does not matter."""

    def __init__(self, transaction: Any) -> None:
        self._transaction = transaction
        self._arguments: dict[tuple[str, str], list[Any]] = defaultdict(list)

    def hset(self, key: str, field: str, value: bytes) -> None:
        self._arguments["HSET", key] += field, value

    def hdel(self, key: str, field: str) -> None:
        self._arguments["HDEL", key].append(field)

    def sadd(self, key: str, member: str) -> None:
        self._arguments["SADD", key].append(member)

    def zadd(self, key: str, scores: dict[str, float]) -> None:
        for member, score in scores.items():
            self._arguments["ZADD", key] += score, member

    def zrem(self, key: str, member: str) -> None:
        self._arguments["ZREM", key].append(member)

    def flush(self) -> None:
        for (command, key), arguments in self._arguments.items():
            self._transaction.execute_command(command, key, *arguments)
