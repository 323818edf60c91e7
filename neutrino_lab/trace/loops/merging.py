"""Merging the streams that a warp's lanes wrote."""

import numpy as np

from neutrino_lab.probes import layout
from neutrino_lab.probes.layout import LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column
from neutrino_lab.trace.loops.common import (
    Cells,
    Integers,
    inlined,
    lane_scratch,
    mask_at,
    record_end,
    stamp_at,
    word_at,
)

_CLOCK_MASK = (1 << layout.CLOCK_BITS) - 1


@inlined
def find_chunks(cells: Cells, found: Integers, heap_start: int, map_index: int) -> int:
    """Count one map's chunks. `found` gets warp, lane, first cell and end of those that fit."""
    count, at = 0, heap_start
    while at < len(cells):
        # Between the pages of a heap with shards, some cells are in no chunk.
        size = word_at(cells, at, 0) & 0xFFFF
        end, owner = min(at + max(size, layout.CHUNK_UNIT), len(cells)), word_at(cells, at, 3)
        if size and owner >> 16 == map_index:
            if count < len(found):
                found[count, 0], found[count, 1] = cells[at, 2], owner & 0xFFFF
                found[count, 2], found[count, 3] = at + 1, end
            count += 1
        at = end
    return count


@inlined
def order_chunks(cells: Cells, chunks: Integers) -> int:
    """Put each stream's chunks in the order of their stamps, which is nearly that of the heap."""
    for row in range(1, len(chunks)):
        at = row
        while at and chunks[at - 1, 0] == chunks[at, 0] and chunks[at - 1, 1] == chunks[at, 1]:
            later = stamp_at(cells, chunks[at, 2] - 1) - stamp_at(cells, chunks[at - 1, 2] - 1)
            if later & _CLOCK_MASK <= _CLOCK_MASK >> 1:
                break
            for place in (2, 3):
                chunks[at, place], chunks[at - 1, place] = chunks[at - 1, place], chunks[at, place]
            at -= 1
    return 0


@inlined
def _copy(cells: Cells, first: int, last: int, out: Cells, written: int) -> None:
    # Unsigned indices spare the test for negative ones.
    for cell in range(last - first if len(out) else 0):
        for word in range(4):
            out[np.uint64(written + cell), word] = cells[np.uint64(first + cell), word]


@inlined
def close_gaps(cells: Cells, cell_counts: Integers, out: Cells, slab_cells: int) -> int:
    written = 0
    for warp in range(len(cell_counts)):
        _copy(cells, warp * slab_cells, warp * slab_cells + cell_counts[warp], out, written)
        written += cell_counts[warp]
    return written


@inlined
def _end_with_notes(cells: Cells, at: int, end: int, forms: Integers, warp_size: int) -> int:
    """Where a record and the notes attached to it end, or -1 if they are unsound."""
    last = record_end(cells, at, end, forms, warp_size)
    if last >= 0:
        for _ in range(forms[word_at(cells, at, 0) & LEADER_CHANGE, column.ATTACHED]):
            last = record_end(cells, last, end, forms, warp_size) if 0 <= last < end else -1
    return last


@inlined
def _event_count(cells: Cells, at: int, forms: Integers, warp_size: int) -> int:
    form = word_at(cells, at, 0) & LEADER_CHANGE
    if forms[form, column.SLOT] >= 0:
        return 0
    count = 0
    for each in range(form, form + 1 + forms[form, column.MORE]):
        count += mask_at(cells, at, each, forms, warp_size) != 0
    return count


@inlined
def _step(cells: Cells, at: int, end: int, forms: Integers, warp_size: int) -> tuple[int, int]:
    """What `_end_with_notes` gives, and the record's events."""
    tag = np.uint64(word_at(cells, at, 0) & 0xFFFF)
    if tag < np.uint64(len(forms)) and forms[tag, column.PLAIN_EVENTS]:
        last = at + forms[tag, column.CELLS]
        return last if last <= end else -1, forms[tag, column.PLAIN_EVENTS]
    last = _end_with_notes(cells, at, end, forms, warp_size)
    return last, _event_count(cells, at, forms, warp_size) if last >= 0 else 0


@inlined
def _count_slab(
    cells: Cells, header: int, slab_cells: int, forms: Integers, warp_size: int
) -> tuple[int, int]:
    """Its cells, which are negative if it is unsound, and its events."""
    at, end, events = header + 1, header + slab_cells, 0
    while 0 <= at < end and word_at(cells, at, 0):
        at, own = _step(cells, at, end, forms, warp_size)
        events += own
    return at - header, events


@inlined
def _keep(counts: Integers, warp: int, found: tuple[int, int, int], is_even: int) -> bool:
    if is_even:
        return found == (counts[0, 0], counts[1, 0], counts[2, 0])
    counts[0, warp], counts[1, warp], counts[2, warp] = found
    return True


@inlined
def compact(
    cells: Cells,
    chunks: Integers,
    forms: Integers,
    out: Cells,
    counts: Integers,
    first_warp: int,
    last_warp: int,
    slab_start: int,
    slab_cells: int,
    warp_size: int,
    cap: int,
    is_even: int,
) -> int:
    """Merge the streams of each of some warps by their stamps, and return the warp it ended at.

    `chunks` is sorted by warp and lane. With an empty `out`, it only fills `counts` with each
    warp's cells, its events and the events past `cap`. If `is_even`, one column
    stands for every warp, and it ends at the first that differs.
    """
    at, end, next_chunk, lanes = lane_scratch(), lane_scratch(), lane_scratch(), lane_scratch()
    written, first_chunk, lanes[0] = 0, 0, 0
    for warp in range(first_warp, last_warp):
        index, warp_start = 0 if is_even else warp, written
        header = slab_start + warp * slab_cells
        if first_chunk == len(chunks) or chunks[first_chunk, 0] != warp:
            if len(out) and not counts[2, index]:
                _copy(cells, header, header + counts[0, index], out, written)
                written += counts[0, index]
                continue
            used, events = _count_slab(cells, header, slab_cells, forms, warp_size)
            if used > 0 and not 0 <= cap < events:
                if not _keep(counts, index, (used, events, 0), is_even):
                    return warp
                continue
        at[0], end[0], next_chunk[0], streams = header + 1, header + slab_cells, first_chunk, 1
        while first_chunk < len(chunks) and chunks[first_chunk, 0] == warp:
            if chunks[first_chunk, 1] != lanes[streams - 1]:
                lanes[streams], next_chunk[streams] = chunks[first_chunk, 1], first_chunk
                at[streams] = end[streams] = 0
                streams += 1
            first_chunk += 1
        _copy(cells, header, header + 1, out, written)
        written += 1

        started, leader, events, excess = stamp_at(cells, header), 0, 0, 0
        while True:
            chosen, earliest, candidates = -1, _CLOCK_MASK + 1, 0
            for stream in range(streams):
                while at[stream] >= end[stream] or word_at(cells, at[stream], 0) == 0:
                    chunk = next_chunk[stream]
                    if chunk >= first_chunk or chunks[chunk, 1] != lanes[stream]:
                        at[stream] = end[stream]
                        break
                    at[stream], end[stream] = chunks[chunk, 2], chunks[chunk, 3]
                    next_chunk[stream] += 1
                if at[stream] < end[stream]:
                    form = word_at(cells, at[stream], 0) & LEADER_CHANGE
                    if not 0 < form < len(forms):
                        return column.OVERWRITTEN
                    # A note without a stamp is written once per lane, so it cannot be too early.
                    when, candidates = 0, candidates + 1
                    if forms[form, column.STAMPED]:
                        when = (stamp_at(cells, at[stream]) - started) & _CLOCK_MASK
                    if when < earliest:
                        chosen, earliest = stream, when
            if chosen < 0:
                break

            # A stream that has no rival is followed to the end of its chunk.
            first, limit = at[chosen], end[chosen]
            while first < limit:
                tag = word_at(cells, first, 0)
                if not tag:
                    break
                last, own = _step(cells, first, limit, forms, warp_size)
                if last < 0:
                    return column.OVERWRITTEN
                if own and events == cap:
                    excess += own
                else:
                    if lanes[chosen] != leader:
                        leader = lanes[chosen]
                        if len(out):
                            out[written, 0], out[written, 1] = LEADER_CHANGE, leader
                            out[written, 2] = out[written, 3] = 0
                        written += 1
                    _copy(cells, first, last, out, written)
                    written, events = written + last - first, events + own
                first = last
                if candidates > 1:
                    break
            at[chosen] = first
        found = written - warp_start, events, excess
        if not len(out) and not _keep(counts, index, found, is_even):
            return warp
    return last_warp
