"""Decoding compacted streams."""

from neutrino_lab.probes import layout
from neutrino_lab.probes.layout import HAS_HIGH_WORDS, HAS_LOW_WORDS, HAS_MASK, LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column
from neutrino_lab.trace.loops.common import (
    Cells,
    Integers,
    inlined,
    record_cells,
    stamp_at,
    value_at,
    word_at,
)

_LOW_WORD = 0xFFFFFFFF
_CONSTANT, _WORDS, _STAMP, _SM, _LANES, _SPACED = map(int, layout.Origin)
_SPACED_HIGH_BITS = (1 << layout.SPACED_VALUE_BITS) - (1 << 32)


@inlined
def _mask(cells: Cells, at: int, forms: Integers, warp_size: int) -> int:
    tag = word_at(cells, at, 0)
    form = tag & LEADER_CHANGE
    if forms[form, column.MASK_WORD]:
        return value_at(cells, at, forms[form, column.MASK_WORD], warp_size)
    if tag & HAS_MASK:
        return value_at(cells, at + forms[form, column.CELLS], 0, warp_size)
    return -1 if warp_size == 64 else _LOW_WORD


@inlined
def _apply_note(cells: Cells, at: int, forms: Integers, slots: Integers) -> None:
    warp_size, tag = slots.shape[1], word_at(cells, at, 0)
    form = tag & LEADER_CHANGE
    slot, strides = forms[form, column.SLOT], forms[form, column.STRIDES_WORD]
    first = value_at(cells, at, forms[form, column.NOTE_WORD], forms[form, column.NOTE_BITS])
    mask = _mask(cells, at, forms, warp_size)
    lows = at + forms[form, column.CELLS] + ((tag & HAS_MASK) != 0)
    highs = lows + (warp_size // 4 if tag & HAS_LOW_WORDS else 0)
    scratch = len(slots) - 1
    slots[scratch, 0], bit = first, -1
    for lane in range(warp_size):
        if tag & HAS_LOW_WORDS:
            slots[scratch, lane] = word_at(cells, lows, lane)
        elif lane:
            bit += (lane & (lane - 1)) == 0
            stride = 0
            if strides and forms[form, column.EVEN]:
                stride = word_at(cells, at, strides) << bit
            elif strides:
                stride = word_at(cells, at, strides + bit)
            slots[scratch, lane] = slots[scratch, lane - (1 << bit)] + stride
        if mask >> lane & 1:
            high = word_at(cells, highs, lane) if tag & HAS_HIGH_WORDS else first >> 32
            slots[slot, lane] = high << 32 | slots[scratch, lane] & _LOW_WORD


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
    window: tuple[int, int],
    first_block: int,
    block_warps: int,
) -> bool:
    """Decode compacted warps, and return whether they were sound.

    The rows of `places` get each event's mask, block, warp and number. The fields of `sources` go
    first to `scalars[field, event]`, then to `lanes[field, event]`. Of each warp's events, only
    those from the start of `window` to before its end are kept.

    `slots` ends in two spare rows: zeros, for a source with no slot, and then scratch.
    """
    warp_size, slot_count = lanes.shape[2], len(slots) - 2
    end, event, block, place = 0, 0, first_block, -1
    for warp in range(len(cell_counts)):
        block, place = (block + 1, 0) if place + 1 == block_warps else (block, place + 1)
        at, end = end + 1, end + cell_counts[warp]
        if not at <= end <= len(cells):
            return False
        sm, leader, seen = word_at(cells, at - 1, 0) & 0xFFFF, 0, 0
        pending, awaited = -1, 0
        while at < end and seen < window[1]:
            tag = word_at(cells, at, 0)
            form = tag & LEADER_CHANGE
            if form == LEADER_CHANGE:
                leader, at = word_at(cells, at, 1) & (warp_size - 1), at + 1
                continue
            if not 0 < form < len(forms) or at + record_cells(tag, forms, warp_size) > end:
                return False
            if forms[form, column.SLOT] >= 0:
                _apply_note(cells, at, forms, slots)
                awaited -= 1
            else:
                pending, awaited = at, forms[form, column.ATTACHED]
            at += record_cells(tag, forms, warp_size)
            if pending < 0 or awaited:
                continue
            seen += 1
            if seen <= window[0]:
                pending = -1
                continue
            if seen > event_counts[warp] or event >= places.shape[1]:
                return False

            places[0, event], places[1, event] = _mask(cells, pending, forms, warp_size), block
            places[2, event], places[3, event] = place, seen - 1
            form = word_at(cells, pending, 0) & LEADER_CHANGE
            for field in range(sources.shape[1]):
                origin, bits = (
                    sources[form, field, column.ORIGIN],
                    sources[form, field, column.BITS],
                )
                value = sources[form, field, column.OFFSET]
                recorded = value_at(cells, pending, sources[form, field, column.WORD], bits)
                if origin == _WORDS:
                    value = recorded
                elif origin == _STAMP:
                    value = stamp_at(cells, pending)
                elif origin == _SM:
                    value = sm
                if field < len(scalars):
                    scalars[field, event] = value
                    continue
                row = field - len(scalars)
                if origin == _SPACED:
                    value += recorded & _SPACED_HIGH_BITS
                    stride = recorded >> layout.SPACED_VALUE_BITS
                    for lane in range(warp_size):
                        lanes[row, event, lane] = value + (recorded + stride * lane & _LOW_WORD)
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
                for lane in range(warp_size):
                    index = (((slots[pattern, lane] + shift) & wrap) ^ sign) - sign
                    lanes[row, event, lane] = value + slots[base, lane] + scale * index
            pending, event = -1, event + 1
        if seen != min(event_counts[warp], window[1]):
            return False
    return True
