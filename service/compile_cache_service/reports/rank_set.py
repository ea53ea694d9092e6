"""A set of ranks as bit masks, so that a thousand cost little more than one."""

from collections.abc import Iterable

from compile_cache_service.storage.tables import MASK_BITS


class RankSet:
    """An immutable set of ranks."""

    def __init__(self, masks: Iterable[tuple[int, int]] = ()) -> None:
        """`masks` pairs a block of `MASK_BITS` ranks with the bits of those that are members."""
        self._masks: dict[int, int] = {}
        for block, mask in masks:
            self._masks[block] = self._masks.get(block, 0) | mask

    @classmethod
    def union(cls, sets: Iterable["RankSet"]) -> "RankSet":
        return cls(pair for each in sets for pair in each._masks.items())

    def __and__(self, other: "RankSet") -> "RankSet":
        return RankSet(
            (block, mask & other._masks.get(block, 0)) for block, mask in self._masks.items()
        )

    def __sub__(self, other: "RankSet") -> "RankSet":
        return RankSet(
            (block, mask & ~other._masks.get(block, 0)) for block, mask in self._masks.items()
        )

    def __len__(self) -> int:
        return sum(mask.bit_count() for mask in self._masks.values())

    def __contains__(self, rank: int) -> bool:
        block, bit = divmod(rank, MASK_BITS)
        return bool(self._masks.get(block, 0) >> bit & 1)

    def ranges(self) -> list[tuple[int, int]]:
        """Returns the ranks as inclusive ranges, in order."""
        ranges: list[tuple[int, int]] = []
        for block, mask in sorted(self._masks.items()):
            while mask:
                lowest = mask & -mask
                # Adding the lowest bit carries through the run of ones that it begins.
                run = mask & ~(mask + lowest)
                mask ^= run
                first = block * MASK_BITS + lowest.bit_length() - 1
                last = first + run.bit_count() - 1
                if ranges and ranges[-1][1] == first - 1:
                    first = ranges.pop()[0]
                ranges.append((first, last))
        return ranges
