"""Count packed accesses on a grid of time and memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis import packed_accesses as column
from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.compiling import Integers, compiled, count_up_to
from neutrino_lab.analysis.packed_accesses import Packed
from neutrino_lab.probes.schema import ACCESS_KINDS

_WHOLE_BITS = 60
_NO_HITS = np.zeros(0, np.bool_)


@dataclass(frozen=True)
class AccessFilter:
    """Which accesses count. None keeps all. `blocks` are linear indices."""

    kinds: tuple[str, ...] | None = None
    sites: tuple[int, ...] | None = None
    sms: tuple[int, ...] | None = None
    blocks: tuple[int, ...] | None = None
    addresses: range | None = None


class _Window(NamedTuple):
    first_time: int
    end_time: int
    time_bits: int
    first_address: int
    end_address: int
    first_offset: int
    offset_bits: int
    cycles_per_tick: float


@dataclass(frozen=True)
class Counting:
    """One question, which any process can put to any batch.

    The steps of `times` and `offsets` are powers of two. Times are on the timer if there are
    `cycles_per_tick`. `kept_blocks` says for each recorded block whether it counts.
    """

    times: range
    offsets: range
    addresses: range
    axis: AddressAxis
    cycles_per_tick: float | None
    where: AccessFilter
    kept_blocks: NDArray[np.bool_]

    def zeros(self) -> Integers:
        return np.zeros((len(self.offsets), len(self.times)), np.int64)

    def add(
        self,
        packed: Packed,
        run: range,
        started: Integers,
        counts: Integers,
        hits: NDArray[np.bool_] = _NO_HITS,
    ) -> None:
        """Add the blocks at `run` to `counts`, and mark in `hits` the events that counted.

        `started` has their warps' starts on the timer. `counts` is like `zeros()`, or one cell for
        the whole window.
        """
        kept_patterns = packed.patterns[:, column.LANES] > 0
        if (kinds := self.where.kinds) is not None:
            codes = list(map(ACCESS_KINDS.index, kinds))
            kept_patterns &= np.isin(packed.patterns[:, column.KIND], codes)
        if (sites := self.where.sites) is not None:
            kept_patterns &= np.isin(packed.patterns[:, column.SITE], sites)
        kept_warps = self.kept_blocks[run.start : run.stop].repeat(started.shape[1])
        time_bits, offset_bits = (
            _WHOLE_BITS if counts.size == 1 else span.step.bit_length() - 1
            for span in (self.times, self.offsets)
        )
        window = _Window(
            *(self.times.start, self.times.stop, time_bits),
            *(self.addresses.start, self.addresses.stop),
            *(self.offsets.start, offset_bits),
            self.cycles_per_tick or 0.0,
        )
        regions = self.axis.first_addresses, self.axis.first_offsets
        _count(packed, started.ravel(), kept_warps, kept_patterns, window, *regions, counts, hits)


@compiled
def _count(
    packed: Packed,
    started: Integers,
    kept_warps: NDArray[np.bool_],
    kept_patterns: NDArray[np.bool_],
    window: _Window,
    first_addresses: Integers,
    first_offsets: Integers,
    counts: Integers,
    hits: NDArray[np.bool_],
) -> None:
    bounds, cycles, zones, shifts, pattern, patterns, starts, steps = packed
    first_time, end_time, time_bits, low, high, first_offset, bits, frequency = window
    # Within the region from `floor` to `ceiling`, an address plus `fold` is its place in the grid.
    floor = ceiling = fold = 0
    for warp in range(len(kept_warps)):
        earliest, latest = first_time, end_time
        if frequency:
            earliest = int((first_time - started[warp] - 1) * frequency) - 1
            latest = int((end_time - started[warp] + 1) * frequency) + 1
        event, end = bounds[warp] - 1, bounds[warp + 1] if kept_warps[warp] else 0
        while (event := event + 1) < end:
            time = np.int64(cycles[event])
            if time < earliest or time >= latest:
                zone = event >> column.ZONE_BITS
                if zones[zone, 1] < earliest or zones[zone, 0] >= latest:
                    event |= (1 << column.ZONE_BITS) - 1
                continue
            which, shift = pattern[event], shifts[event]
            lowest = patterns[which, column.LOWEST] + shift
            highest = patterns[which, column.HIGHEST] + shift
            if highest < low or lowest >= high or not kept_patterns[which]:
                continue
            if frequency:
                time = started[warp] + np.int64(np.rint(time / frequency))
                if time < first_time or time >= end_time:
                    continue
            x = (time - first_time) >> time_bits
            for run in range(patterns[which, column.FIRST_RUN], patterns[which, column.END_RUN]):
                address = starts[run] + shift
                stride, left = np.int64(steps[run, 0]), np.int64(steps[run, 1])
                if address < low:
                    skipped = (low - address + stride - 1) // stride if stride else left
                    address, left = address + skipped * stride, left - skipped
                while left > 0 and address < high:
                    if not floor <= address < ceiling:
                        above = count_up_to(first_addresses, address)
                        region = above - 1
                        floor = first_addresses[region]
                        ceiling = first_addresses[above] if above < len(first_addresses) else high
                        fold = first_offsets[region] - floor - first_offset
                    y = (address + fold) >> bits
                    room = min(((y + 1) << bits) - fold, ceiling, high) - address
                    here = left
                    if stride * (left - 1) >= room:
                        here = np.int64(1) if stride >= room else (room + stride - 1) // stride
                    counts[y, x] += here
                    if len(hits):
                        hits[event] = True
                    address, left = address + here * stride, left - here
