"""Decoding compacted streams."""

from neutrino_lab.probes import layout
from neutrino_lab.probes.layout import HAS_HIGH_WORDS, HAS_LOW_WORDS, HAS_MASK, LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column
from neutrino_lab.trace.loops.common import (
    Cells,
    Integers,
    inlined,
    list_cells,
    mask_at,
    record_end,
    stamp_at,
    value_at,
    word_at,
)

_LOW_WORD, _SIGN = 0xFFFFFFFF, 1 << 31
_CONSTANT, _WORDS, _STAMP, _SM, _LANES, _SPACED, _ROWS, _PAIR = map(int, layout.Origin)
_SPACED_HIGH_BITS = (1 << layout.SPACED_VALUE_BITS) - (1 << 32)


@inlined
def _apply_note(cells: Cells, at: int, forms: Integers, slots: Integers) -> None:
    warp_size, tag = slots.shape[1], word_at(cells, at, 0)
    form = tag & LEADER_CHANGE
    slot, strides = forms[form, column.SLOT], forms[form, column.STRIDES_WORD]
    first = value_at(cells, at, forms[form, column.NOTE_WORD], forms[form, column.NOTE_BITS])
    mask = mask_at(cells, at, form, forms, warp_size)
    lows = at + forms[form, column.CELLS] + ((tag & HAS_MASK) != 0)
    highs = lows + (list_cells(mask) if tag & HAS_LOW_WORDS else 0)
    scratch = len(slots) - 1
    slots[scratch, 0], bit, listed = first, -1, 0
    for lane in range(warp_size):
        if lane and not tag & HAS_LOW_WORDS:
            bit += (lane & (lane - 1)) == 0
            stride = word_at(cells, at, strides + bit) if strides else 0
            slots[scratch, lane] = slots[scratch, lane - (1 << bit)] + stride
        if mask >> lane & 1:
            low = word_at(cells, lows, listed) if tag & HAS_LOW_WORDS else slots[scratch, lane]
            high = word_at(cells, highs, listed) if tag & HAS_HIGH_WORDS else first >> 32
            slots[slot, lane], listed = high << 32 | low & _LOW_WORD, listed + 1


@inlined
def _scalar(cells: Cells, at: int, sources: Integers, form: int, field: int, sm: int) -> int:
    origin, bits = sources[form, field, column.ORIGIN], sources[form, field, column.BITS]
    if origin == _WORDS:
        recorded = value_at(cells, at, sources[form, field, column.WORD], bits)
        return recorded + sources[form, field, column.OFFSET]  # type: ignore[no-any-return]
    if origin == _STAMP:
        stamp, word = stamp_at(cells, at), word_at(cells, at, sources[form, field, column.WORD])
        later = word - stamp
        return stamp + (later & (1 << bits) - 1)  # type: ignore[no-any-return]
    return sm if origin == _SM else sources[form, field, column.OFFSET]


@inlined
def _fill_lanes(
    cells: Cells,
    at: int,
    sources: Integers,
    form: int,
    field: int,
    value: int,
    slots: Integers,
    leader: int,
    lanes: Integers,
    row: int,
    event: int,
) -> None:
    """`value` is what all lanes share."""
    origin, bits = sources[form, field, column.ORIGIN], sources[form, field, column.BITS]
    word, scale = sources[form, field, column.WORD], sources[form, field, column.SCALE]
    warp_size, recorded = lanes.shape[2], value_at(cells, at, word, bits)
    base, pattern = sources[form, field, column.BASE], sources[form, field, column.PATTERN]
    if origin == _ROWS:
        shift, pitch = sources[form, field, column.SHIFT], 0
        if 1 << shift < warp_size:
            pitch = (word_at(cells, at, sources[form, field, column.PITCH]) ^ _SIGN) - _SIGN
        # What a new row adds, beyond what its lanes do.
        pitch -= scale << shift
        value += recorded - scale * leader - pitch * (leader >> shift)
        for lane in range(warp_size):
            lanes[row, event, lane] = value + scale * lane + pitch * (lane >> shift)
    elif origin == _SPACED:
        value, stride = value + (recorded & _SPACED_HIGH_BITS), recorded >> layout.SPACED_VALUE_BITS
        for lane in range(warp_size):
            lanes[row, event, lane] = value + (recorded + stride * lane & _LOW_WORD)
    elif origin == _PAIR:
        other, which = word_at(cells, at, word + 1), value_at(cells, at, word + 2, warp_size)
        for lane in range(warp_size):
            lanes[row, event, lane] = other if which >> lane & 1 else recorded
    elif origin == _LANES:
        zeros = len(slots) - 2
        base, pattern = base if base >= 0 else zeros, pattern if pattern >= 0 else zeros
        shift, wrap = recorded - slots[pattern, leader], -1 if bits == 64 else (1 << bits) - 1
        sign = sources[form, field, column.SIGNED] << 31 if bits == 32 else 0
        for lane in range(warp_size):
            index = (((slots[pattern, lane] + shift) & wrap) ^ sign) - sign
            lanes[row, event, lane] = value + slots[base, lane] + scale * index
    else:
        for lane in range(warp_size):
            lanes[row, event, lane] = value


@inlined
def decode(
    cells: Cells,
    cell_counts: Integers,
    event_counts: Integers,
    forms: Integers,
    sources: Integers,
    slots: Integers,
    places: Integers,
    scalars: Integers,
    lanes: Integers,
    progress: Integers,
    window: tuple[int, int],
    first_block: int,
    block_warps: int,
) -> bool:
    """Decode compacted warps, and return whether they were sound.

    The rows of `places` get each event's mask, block, warp and number. The fields of `sources` go
    first to `scalars[field, event]`, then to `lanes[field, event]`. Of each warp's events, only
    those from the start of `window` to before its end are kept.

    `slots` ends in two spare rows: zeros, for a source with no slot, and then scratch.
    `progress` has a cell, the events before it and the leader there. Each warp starts from those,
    and they end as the last warp's.
    """
    warp_size, end, event, block, place = lanes.shape[2], 0, 0, first_block, -1
    first_cell, first_seen, first_leader = progress[0], progress[1], progress[2]
    for warp in range(len(cell_counts)):
        block, place = (block + 1, 0) if place + 1 == block_warps else (block, place + 1)
        header, end = end, end + cell_counts[warp]
        at, seen, leader = header + first_cell, first_seen, first_leader
        if not at <= end <= len(cells):
            return False
        sm = word_at(cells, header, 0) & 0xFFFF
        pending, awaited = -1, 0
        while at < end and seen < window[1]:
            form = word_at(cells, at, 0) & LEADER_CHANGE
            if form == LEADER_CHANGE:
                leader, at = word_at(cells, at, 1) & (warp_size - 1), at + 1
                continue
            last = record_end(cells, at, end, forms, warp_size)
            if last < 0:
                return False
            if forms[form, column.SLOT] >= 0:
                _apply_note(cells, at, forms, slots)
                awaited -= 1
            else:
                pending, awaited = at, forms[form, column.ATTACHED]
            at = last
            if pending < 0 or awaited:
                continue
            first = word_at(cells, pending, 0) & LEADER_CHANGE
            for form in range(first, first + 1 + forms[first, column.MORE]):
                mask = mask_at(cells, pending, form, forms, warp_size)
                seen += mask != 0
                if not (mask and window[0] < seen <= window[1]):
                    continue
                if seen > event_counts[warp] or event >= places.shape[1]:
                    return False
                places[0, event], places[1, event] = mask, block
                places[2, event], places[3, event] = place, seen - 1
                for field in range(sources.shape[1]):
                    value = _scalar(cells, pending, sources, form, field, sm)
                    row = field - len(scalars)
                    if row < 0:
                        scalars[field, event] = value
                    else:
                        _fill_lanes(
                            cells,
                            pending,
                            sources,
                            form,
                            field,
                            value,
                            slots,
                            leader,
                            lanes,
                            row,
                            event,
                        )
                event += 1
            pending = -1
        if min(seen, window[1]) != min(event_counts[warp], window[1]):
            return False
        progress[0], progress[1], progress[2] = at - header, seen, leader
    return True
