"""The compiled loops that compact and decode streams of cells.

Values are int64 throughout, and wrap as the device's do. `cells` is indexed `[cell, word]`.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes import layout
from neutrino_lab.probes.layout import HAS_HIGH_WORDS, HAS_LOW_WORDS, HAS_MASK, LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column

Cells = NDArray[np.uint32]
Integers = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., object])

_LOW_WORD = 0xFFFFFFFF
_CLOCK_MASK = (1 << layout.CLOCK_BITS) - 1
_CONSTANT, _WORDS, _STAMP, _SM, _LANES = map(int, layout.Origin)


def _compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def _inlined(function: F) -> F:
    return cast(F, numba.njit(inline="always")(function))


@_inlined
def _word(cells: Cells, at: int, word: int) -> int:
    return np.int64(cells[at + (word >> 2), word & 3])  # type: ignore[return-value]


@_inlined
def _value(cells: Cells, at: int, word: int, bits: int) -> int:
    low = _word(cells, at, word)
    return low | _word(cells, at, word + 1) << 32 if bits == 64 else low


@_inlined
def _stamp(cells: Cells, at: int) -> int:
    return _word(cells, at, 0) >> 16 << 32 | _word(cells, at, 1)


@_inlined
def _record_cells(tag: int, forms: Integers, warp_size: int) -> int:
    size: int = forms[tag & LEADER_CHANGE, column.CELLS] + ((tag & HAS_MASK) != 0)
    size += warp_size // 4 if tag & HAS_LOW_WORDS else 0
    return size + (warp_size // 4 if tag & HAS_HIGH_WORDS else 0)


@_compiled
def find_chunks(cells: Cells, heap_start: int, map_index: int) -> Integers:
    """Rows of warp, lane, first cell and end for one map's chunks, in the order they were taken."""
    found = np.empty((0, 4), np.int64)
    for filling in (False, True):
        count, at = 0, heap_start
        while at < len(cells) and cells[at, 0] and at + cells[at, 0] <= len(cells):
            end = at + _word(cells, at, 0)
            if cells[at, 3] == map_index:
                if filling:
                    found[count, 0], found[count, 1] = cells[at, 1], cells[at, 2]
                    found[count, 2], found[count, 3] = at + 1, end
                count += 1
            at = end
        if not filling:
            found = np.empty((count, 4), np.int64)
    return found


@_compiled
def compact(
    cells: Cells,
    slab_start: int,
    slab_cells: int,
    chunks: Integers,
    forms: Integers,
    warp_size: int,
    cap: int,
    out: Cells,
    counts: Integers,
) -> int:
    """Merge each warp's streams into `out` by their stamps, and return the cells written.

    `chunks` is sorted by warp and lane. `counts` gets each warp's cells, its events and the events
    past `cap`. Returns -1 where the kernel overwrote the records.
    """
    at, end = np.zeros(warp_size, np.int64), np.zeros(warp_size, np.int64)
    next_chunk, lanes = np.zeros(warp_size, np.int64), np.zeros(warp_size, np.int64)
    written, first_chunk = 0, 0
    for warp in range(counts.shape[1]):
        header, warp_start = slab_start + warp * slab_cells, written
        for word in range(4):
            out[written, word] = cells[header, word]
        written += 1
        started = _stamp(cells, header)

        at[0], end[0], next_chunk[0], streams = header + 1, header + slab_cells, first_chunk, 1
        while first_chunk < len(chunks) and chunks[first_chunk, 0] == warp:
            if chunks[first_chunk, 1] != lanes[streams - 1]:
                lanes[streams], next_chunk[streams] = chunks[first_chunk, 1], first_chunk
                at[streams] = end[streams] = 0
                streams += 1
            first_chunk += 1

        leader, events, excess = 0, 0, 0
        while True:
            chosen, earliest = -1, _CLOCK_MASK + 1
            for stream in range(streams):
                while at[stream] >= end[stream] or cells[at[stream], 0] == 0:
                    chunk = next_chunk[stream]
                    if chunk >= first_chunk or chunks[chunk, 1] != lanes[stream]:
                        at[stream] = end[stream]
                        break
                    at[stream], end[stream] = chunks[chunk, 2], chunks[chunk, 3]
                    next_chunk[stream] += 1
                if at[stream] < end[stream]:
                    form = _word(cells, at[stream], 0) & LEADER_CHANGE
                    if not 0 < form < len(forms):
                        return -1
                    # A note without a stamp is written once per lane, so it cannot be too early.
                    when = 0
                    if forms[form, column.STAMPED]:
                        when = (_stamp(cells, at[stream]) - started) & _CLOCK_MASK
                    if when < earliest:
                        chosen, earliest = stream, when
            if chosen < 0:
                break

            first = last = at[chosen]
            form = _word(cells, first, 0) & LEADER_CHANGE
            for _ in range(1 + forms[form, column.ATTACHED]):
                tag = _word(cells, last, 0) if last < end[chosen] else 0
                if not 0 < tag & LEADER_CHANGE < len(forms):
                    return -1
                last += _record_cells(tag, forms, warp_size)
            if last > end[chosen]:
                return -1
            at[chosen] = last
            if forms[form, column.SLOT] < 0:
                if events == cap:
                    excess += 1
                    continue
                events += 1
            if lanes[chosen] != leader:
                leader = lanes[chosen]
                out[written, :] = 0
                out[written, 0], out[written, 1] = LEADER_CHANGE, leader
                written += 1
            for cell in range(first, last):
                for word in range(4):
                    out[written, word] = cells[cell, word]
                written += 1
        counts[0, warp], counts[1, warp], counts[2, warp] = written - warp_start, events, excess
    return written


@_inlined
def _mask(cells: Cells, at: int, forms: Integers, warp_size: int) -> int:
    tag = _word(cells, at, 0)
    form = tag & LEADER_CHANGE
    if forms[form, column.MASK_WORD]:
        return _value(cells, at, forms[form, column.MASK_WORD], warp_size)
    if tag & HAS_MASK:
        return _value(cells, at + forms[form, column.CELLS], 0, warp_size)
    return -1 if warp_size == 64 else _LOW_WORD


@_compiled
def _apply_note(cells: Cells, at: int, forms: Integers, slots: Integers) -> None:
    warp_size, tag = slots.shape[1], _word(cells, at, 0)
    form = tag & LEADER_CHANGE
    slot, strides = forms[form, column.SLOT], forms[form, column.STRIDES_WORD]
    first = _value(cells, at, forms[form, column.NOTE_WORD], forms[form, column.NOTE_BITS])
    mask = _mask(cells, at, forms, warp_size)
    lows = at + forms[form, column.CELLS] + ((tag & HAS_MASK) != 0)
    highs = lows + (warp_size // 4 if tag & HAS_LOW_WORDS else 0)
    scratch = len(slots) - 1
    slots[scratch, 0], bit = first, -1
    for lane in range(warp_size):
        if tag & HAS_LOW_WORDS:
            slots[scratch, lane] = _word(cells, lows, lane)
        elif lane:
            bit += (lane & (lane - 1)) == 0
            stride = 0
            if strides and forms[form, column.EVEN]:
                stride = _word(cells, at, strides) << bit
            elif strides:
                stride = _word(cells, at, strides + bit)
            slots[scratch, lane] = slots[scratch, lane - (1 << bit)] + stride
        if mask >> lane & 1:
            high = _word(cells, highs, lane) if tag & HAS_HIGH_WORDS else first >> 32
            slots[slot, lane] = high << 32 | slots[scratch, lane] & _LOW_WORD


@_compiled
def decode(
    cells: Cells,
    cell_counts: Integers,
    event_counts: Integers,
    window: tuple[int, int],
    forms: Integers,
    sources: Integers,
    slot_count: int,
    masks: Integers,
    scalars: Integers,
    lanes: Integers,
) -> bool:
    """Decode compacted warps, and return whether they were sound.

    The fields of `sources` go first to `scalars[field, event]`, then to `lanes[field, event]`.
    Of each warp's events, only those from the start of `window` to before its end are kept.
    """
    warp_size = lanes.shape[2]
    # The row before the last stays zero for a source with no slot. The last is scratch.
    slots = np.zeros((slot_count + 2, warp_size), np.int64)
    end, event = 0, 0
    for warp in range(len(cell_counts)):
        at, end = end + 1, end + cell_counts[warp]
        if not at <= end <= len(cells):
            return False
        sm, leader, seen = _word(cells, at - 1, 0) & 0xFFFF, 0, 0
        pending, awaited = -1, 0
        while at < end and seen < window[1]:
            tag = _word(cells, at, 0)
            form = tag & LEADER_CHANGE
            if form == LEADER_CHANGE:
                leader, at = _word(cells, at, 1) % warp_size, at + 1
                continue
            if not 0 < form < len(forms) or at + _record_cells(tag, forms, warp_size) > end:
                return False
            if forms[form, column.SLOT] >= 0:
                _apply_note(cells, at, forms, slots)
                awaited -= 1
            else:
                pending, awaited = at, forms[form, column.ATTACHED]
            at += _record_cells(tag, forms, warp_size)
            if pending < 0 or awaited:
                continue
            seen += 1
            if seen <= window[0]:
                pending = -1
                continue
            if seen > event_counts[warp] or event >= len(masks):
                return False

            masks[event] = _mask(cells, pending, forms, warp_size)
            form = _word(cells, pending, 0) & LEADER_CHANGE
            for field in range(sources.shape[1]):
                origin, bits = (
                    sources[form, field, column.ORIGIN],
                    sources[form, field, column.BITS],
                )
                value = sources[form, field, column.OFFSET]
                recorded = _value(cells, pending, sources[form, field, column.WORD], bits)
                if origin == _WORDS:
                    value = recorded
                elif origin == _STAMP:
                    value = _stamp(cells, pending)
                elif origin == _SM:
                    value = sm
                if field < len(scalars):
                    scalars[field, event] = value
                    continue
                base, pattern = slot_count, slot_count
                scale = shift = sign = 0
                if origin == _LANES and sources[form, field, column.BASE] >= 0:
                    base = sources[form, field, column.BASE]
                if origin == _LANES and sources[form, field, column.PATTERN] >= 0:
                    pattern = sources[form, field, column.PATTERN]
                    scale, shift = (
                        sources[form, field, column.SCALE],
                        recorded - slots[pattern, leader],
                    )
                    sign = sources[form, field, column.SIGNED] << 31 if bits == 32 else 0
                wrap = _LOW_WORD if bits == 32 else -1
                row = field - len(scalars)
                for lane in range(warp_size):
                    index = (((slots[pattern, lane] + shift) & wrap) ^ sign) - sign
                    lanes[row, event, lane] = value + slots[base, lane] + scale * index
            pending, event = -1, event + 1
        if seen != min(event_counts[warp], window[1]):
            return False
    return True
