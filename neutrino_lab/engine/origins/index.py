"""Find the arrays in a container that a launch's pointers lead into."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from neutrino_lab.engine.origins import arrays, members
from neutrino_lab.engine.origins.members import Members
from neutrino_lab.trace.metadata import Tensor

_MOST_MEMBERS = 20_000
#: A container with up to this many members is read again for each launch.
_SMALL = 64
_MEMBERS_PER_LAUNCH = 8


class Index:
    """Where the arrays in some variables were. It holds their paths, and no reference.

    A hit is read again, so an index that is out of date can miss an array but never misname one.
    The larger it is the longer it serves, so the cost for each launch stays the same.
    """

    def __init__(self, start: Members) -> None:
        entries, count, has_modules = [], 0, False
        for path, value in islice(members.walk(start), _MOST_MEMBERS):
            count += 1
            has_modules |= members.is_module(value)
            if tensor := arrays.describe("", value):
                entries.append((*arrays.bounds(tensor), count, path))
        self._entries = sorted(entries)
        self._starts = [entry[0] for entry in self._entries]
        self._reach = list(accumulate((entry[1] for entry in self._entries), max))
        size = max(count, len(start))
        is_kept = size > _SMALL or has_modules
        self.launches_left = max(size, _SMALL) // _MEMBERS_PER_LAUNCH if is_kept else 0

    def find(self, start: Members, pointers: Sequence[int] | None) -> Iterator[Tensor]:
        """`pointers` are in order. With None, it gives all arrays."""
        self.launches_left -= 1
        hits = self._entries if pointers is None else self._hits(pointers)
        for _, _, _, path in sorted(hits, key=lambda entry: entry[2]):
            tensor = arrays.describe("".join(path), members.follow(start, path))
            if tensor and is_reached(tensor, pointers):
                yield tensor

    def _hits(self, pointers: Sequence[int]) -> set[tuple[int, int, int, members.Path]]:
        return {
            entry
            for pointer in pointers
            for entry in self._entries[
                bisect_right(self._reach, pointer) : bisect_right(self._starts, pointer)
            ]
            if pointer < entry[1]
        }


def is_reached(tensor: Tensor, pointers: Sequence[int] | None) -> bool:
    if pointers is None:
        return True
    start, end = arrays.bounds(tensor)
    return bisect_left(pointers, start) < bisect_left(pointers, end)
