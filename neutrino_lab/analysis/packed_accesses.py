"""A batch of accesses in 12 bytes each: a time, and a shift of one of a few patterns of lanes.

A pattern is a list of runs. A run is some lanes, or some pieces of a copy, at evenly spaced
addresses. Addresses are int64, and wrap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.compiling import Integers, compiled, lane_rows, next_lane
from neutrino_lab.analysis.lane_clocks import with_one_clock
from neutrino_lab.analysis.meanings import AccessFields
from neutrino_lab.trace import Batch

#: The widest access of one lane. A larger one counts as that many of these.
PIECE_BYTES = 16
#: The columns of `Packed.patterns`. UNKNOWN counts the copies with no shape, and so no runs.
FIRST_RUN, END_RUN, LOWEST, HIGHEST, LANES, SITE, KIND, UNKNOWN, NARROWEST, WIDEST = range(10)

ZONE_BITS = 5

_REMEMBERED_SITES = 256
_REMEMBERED_PAGES = 1 << 14
_INT32, _NO_PAGE = 1 << 31, -(1 << 63)


class Packed(NamedTuple):
    """The events of the batch's warp `w` lie from `bounds[w]` to `bounds[w + 1]`.

    A run starts at its `starts` plus the event's `shifts`, and has a stride and a count in `steps`.
    `zones` has the least and the greatest cycles of each `1 << ZONE_BITS` events.
    """

    bounds: Integers
    cycles: NDArray[Any]
    zones: NDArray[Any]
    shifts: NDArray[np.int32]
    pattern: NDArray[np.int32]
    patterns: Integers
    starts: Integers
    steps: NDArray[np.int32]


class _Events(NamedTuple):
    addresses: Integers
    sizes: Integers
    masks: Integers
    sites: Integers
    kinds: Integers
    rows: Integers
    pitches: Integers


def pack(batch: Batch, fields: AccessFields) -> Packed:
    """An access lies at its first byte, unless it moves no bytes. Events are `with_one_clock`."""
    batch = with_one_clock(batch, fields.clock)
    shape = ("rows", "pitch") if fields.has_shape else (None, None)
    traits = [
        batch.fields[name].view(np.int64) if name else np.full(len(batch), default)
        for name, default in zip((fields.site, fields.kind, *shape), (0, 0, 1, 0), strict=True)
    ]
    addresses = lane_rows(batch.fields[fields.address])
    sizes = batch.fields[fields.size] if fields.size else np.ones((len(batch), 1), np.int64)
    sizes = lane_rows(sizes, narrow=True)
    cycles = batch.fields[fields.clock]
    if len(batch) == 0 or -_INT32 <= cycles.min() <= cycles.max() < _INT32:
        cycles = cycles.astype(np.int32)
    bounds = np.r_[0, batch.warps.event_count.cumsum()]
    events = _Events(addresses, sizes, batch.mask.view(np.int64), *traits)
    zones = np.empty(((len(cycles) >> ZONE_BITS) + 1, 2), cycles.dtype)
    _find_zones(cycles, zones)
    shifts, pattern = np.zeros(len(batch), np.int32), np.empty(len(batch), np.int32)
    examples, latest = np.empty(len(batch), np.int64), np.full(_REMEMBERED_SITES, -1)
    examples = examples[: _match(events, latest, shifts, pattern, examples)]
    room = np.bitwise_count(batch.mask[examples]) @ events.rows[examples]
    starts, steps = np.empty(room, np.int64), np.empty((room, 2), np.int32)
    patterns = np.zeros((len(examples), WIDEST + 1), np.int64)
    end = _describe(events, examples, patterns, starts, steps)
    runs = starts[:end].copy(), steps[:end].copy()
    return Packed(bounds, cycles, zones, shifts, pattern, patterns, *runs)


@compiled
def _find_zones(cycles: NDArray[Any], zones: NDArray[Any]) -> None:
    for first in range(0, len(cycles), 1 << ZONE_BITS):
        least = greatest = cycles[first]
        for event in range(first, min(first + (1 << ZONE_BITS), len(cycles))):
            least, greatest = min(least, cycles[event]), max(greatest, cycles[event])
        zones[first >> ZONE_BITS, 0], zones[first >> ZONE_BITS, 1] = least, greatest


@compiled
def _match(
    events: _Events,
    latest: Integers,
    shifts: NDArray[np.int32],
    pattern: NDArray[np.int32],
    examples: Integers,
) -> int:
    """Find each event's shift and pattern, and each pattern's first event. A site mostly repeats.

    Returns the number of patterns.
    """
    addresses, sizes, masks, sites, kinds, rows, pitches = events
    count = 0
    for event in range(len(masks)):
        slot, mask = sites[event] % _REMEMBERED_SITES, masks[event]
        if latest[slot] >= 0 and mask:
            known, leader = examples[latest[slot]], next_lane(mask)[0]
            shift = addresses[event, leader] - addresses[known, leader]
            differences = mask ^ masks[known] | sites[event] ^ sites[known]
            differences |= kinds[event] ^ kinds[known] | rows[event] ^ rows[known]
            differences |= pitches[event] ^ pitches[known]
            for lane in range(addresses.shape[1]):
                moved = addresses[event, lane] - addresses[known, lane]
                differences |= (moved ^ shift) & -(mask >> lane & 1)
            for lane in range(sizes.shape[1]):
                differences |= sizes[event, lane] ^ sizes[known, lane]
            if not differences and -_INT32 <= shift < _INT32:
                shifts[event], pattern[event] = shift, latest[slot]
                continue
        examples[count], latest[slot], pattern[event] = event, count, count
        count += 1
    return count


@compiled
def _describe(
    events: _Events,
    examples: Integers,
    patterns: Integers,
    starts: Integers,
    steps: NDArray[np.int32],
) -> int:
    """Returns the number of runs."""
    addresses, sizes, masks, sites, kinds, rows, pitches = events
    end = 0
    for index, event in enumerate(examples):
        first, pattern, mask = end, patterns[index], masks[event]
        pattern[NARROWEST] = PIECE_BYTES
        while mask:
            lane, mask = next_lane(mask)
            address, size = addresses[event, lane], sizes[event, min(lane, sizes.shape[1] - 1)]
            # Triton masks a cp.async by a size of 0, and its address may then lie anywhere.
            if size == 0 and rows[event]:
                continue
            if rows[event] == 0:
                pattern[UNKNOWN] += 1
                continue
            pattern[NARROWEST] = min(pattern[NARROWEST], size)
            pattern[WIDEST] = max(pattern[WIDEST], size)
            row_bytes = size if rows[event] == 1 else size // rows[event]
            pieces = (row_bytes + PIECE_BYTES - 1) // PIECE_BYTES
            if pieces == rows[event] == 1 and end > first:
                stride, count = np.int64(steps[end - 1, 0]), steps[end - 1, 1]
                gap = address - starts[end - 1]
                if 0 <= gap < _INT32 and (count == 1 or gap == stride * count):
                    steps[end - 1, 0], steps[end - 1, 1] = gap if count == 1 else stride, count + 1
                    continue
            for row in range(rows[event] if pieces else 0):
                starts[end] = address + row * pitches[event]
                steps[end, 0], steps[end, 1] = PIECE_BYTES, pieces
                end += 1
        pattern[FIRST_RUN], pattern[END_RUN] = first, end
        pattern[SITE], pattern[KIND] = sites[event], kinds[event]
        for run in range(first, end):
            last = starts[run] + np.int64(steps[run, 0]) * (steps[run, 1] - 1)
            pattern[LOWEST] = min(pattern[LOWEST], starts[run]) if run > first else starts[run]
            pattern[HIGHEST] = max(pattern[HIGHEST], last) if run > first else last
            pattern[LANES] += steps[run, 1]
    return end


def touched_pages(packed: Packed, page_bytes: int) -> Integers:
    """Sorted and distinct."""
    bits, room = page_bytes.bit_length() - 1, np.empty((1 << 16) + 2 * len(packed.starts), np.int64)
    seen = np.empty(_REMEMBERED_PAGES, np.int64)
    if (count := _list_pages(packed, bits, seen, room)) > len(room):
        _list_pages(packed, bits, seen, room := np.empty(count, np.int64))
    return distinct(room[:count])


def distinct(values: Integers) -> Integers:
    # np.unique hashes, which takes several times as long on values that are nearly in order.
    values = np.sort(values)
    is_first: NDArray[np.bool_] = np.r_[True, values[1:] != values[:-1]]
    return values[is_first[: len(values)]]


@compiled
def _list_pages(packed: Packed, bits: int, seen: Integers, pages: Integers) -> int:
    """Writes as many as there is room for, with few repeats, and returns how many there are."""
    _, _, _, shifts, pattern, patterns, starts, steps = packed
    seen[:], count = _NO_PAGE, 0
    for event in range(len(shifts)):
        for run in range(patterns[pattern[event], FIRST_RUN], patterns[pattern[event], END_RUN]):
            address, stride = starts[run] + shifts[event], np.int64(steps[run, 0])
            last, stride = address + stride * (steps[run, 1] - 1), max(stride, np.int64(1 << bits))
            while True:
                page = min(address, last) >> bits
                slot = (page ^ page >> 13) & (_REMEMBERED_PAGES - 1)
                if seen[slot] != page:
                    if count < len(pages):
                        pages[count] = page
                    seen[slot], count = page, count + 1
                if page == last >> bits:
                    break
                address += stride
    return count
