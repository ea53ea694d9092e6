"""Shares a choice made by benchmarking, so that one machine pays for it and all agree on it.

Timings are noisy, so two machines may pick different winners. The first to publish decides.
"""

import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from compile_cache.core.lookup import Lookup
from compile_cache.core.session import Session
from compile_cache.keys.key import SCHEME_PART, key_of
from compile_cache.protocol.entries import Ref
from compile_cache.protocol.parts import Parts

KIND = "autotune"
_FILE = "choice.msgpack"

# A Record is what is stored, and a Result is what the autotuner makes of it.
Record = TypeVar("Record", bound=msgspec.Struct)
Result = TypeVar("Result")


def ref_for(parts: Parts) -> Ref:
    return Ref(KIND, key_of(KIND, SCHEME_PART | parts))


class Choice(Generic[Record, Result]):
    """Looks up or publishes the result of one autotuning decision."""

    def __init__(
        self,
        session: Session,
        function: str,
        make_parts: Callable[[], Parts],
        record_type: type[Record],
        adopt: Callable[[Record], Result],
    ) -> None:
        """Starts the lookup. `adopt` applies a stored choice, and raises if it does not fit."""
        self._lookup = Lookup(session, KIND, function)
        self._record_type = record_type
        self._adopt = adopt
        self._start = time.perf_counter()
        self._lookup.set_key(make_parts)

    @property
    def key(self) -> str | None:
        return self._lookup.key

    def recall(self) -> Result | None:
        """Returns the published choice. Without one the lookup stays open, until `missed`."""
        return self._lookup.load(lambda candidate: self._open(candidate.files[_FILE]))

    def missed(self) -> None:
        """Counts the miss, and starts timing the benchmark that follows."""
        self._lookup.no_hit()
        self._start = time.perf_counter()

    def agree(
        self, ours: Result, record: Callable[[], Record], needs: Iterable[Ref] = ()
    ) -> Result:
        """Publishes what was measured here, and returns what was published first."""
        if self.key is not None:
            with self._lookup.storing():
                files = {_FILE: msgspec.msgpack.encode(record())}
                first = self._lookup.agree(files, time.perf_counter() - self._start, needs=needs)
                if first != files:
                    return self._open(first[_FILE])
        return ours

    def _open(self, data: bytes) -> Result:
        return self._adopt(msgspec.msgpack.decode(data, type=self._record_type))
