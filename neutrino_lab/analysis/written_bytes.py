"""Sets of bytes, as bitmaps of the pages that have any."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.compiling import (
    SCRAMBLER,
    Integers,
    compiled,
    count_up_to,
    inlined,
    next_lane,
)
from neutrino_lab.analysis.lane_spans import Accesses, event_span, lane_size
from neutrino_lab.analysis.packed_accesses import distinct
from neutrino_lab.probes.schema import ACCESS_KINDS

PAGE_BYTES, _WORDS = 512, 8
_STORE = ACCESS_KINDS.index("store")
_FREE = -(1 << 63)
_FIRST_ROOM, _SAMPLE = 1 << 10, 31


class ByteSet(NamedTuple):
    """`bits[i]` has a bit for each byte of `pages[i]`. The pages are sorted and distinct."""

    pages: Integers
    bits: Integers

    @classmethod
    def empty(cls) -> "ByteSet":
        return cls(np.empty(0, np.int64), np.empty((0, _WORDS), np.int64))

    @classmethod
    def union(cls, *sets: "ByteSet") -> tuple["ByteSet", "ByteSet"]:
        """The bytes in any of the sets, and those in two or more."""
        pages = distinct(np.concatenate([each.pages for each in sets]))
        once, twice = (np.zeros((len(pages), _WORDS), np.int64) for _ in range(2))
        is_contested = np.zeros(len(pages), np.bool_)
        for each in sets:
            _add_bits(np.searchsorted(pages, each.pages), each.bits, once, twice, is_contested)
        return cls(pages, once), cls(pages[is_contested], twice[is_contested])

    @classmethod
    def joined(cls, sets: list["ByteSet"]) -> "ByteSet":
        return cls.union(*sets)[0]

    def trimmed(self) -> "ByteSet":
        used = self.bits.any(1)
        return ByteSet(self.pages[used], self.bits[used])


@compiled
def _add_bits(
    rows: Integers, bits: Integers, once: Integers, twice: Integers, is_contested: NDArray[np.bool_]
) -> None:
    """Only an overlap writes to `twice`, whose pages then mostly take no memory."""
    for index, row in enumerate(rows):
        for word in range(_WORDS):
            both = once[row, word] & bits[index, word]
            once[row, word] |= bits[index, word]
            if both:
                twice[row, word] |= both
                is_contested[row] = True


class _PageTable(NamedTuple):
    """A row for each page, with its latest block. `slots` is a hash table of the rows.

    `states` has a page's bits: of earlier blocks, of the latest block, and of both.
    """

    slots: Integers
    pages: Integers
    owners: Integers
    states: Integers

    @classmethod
    def empty(cls, room: int) -> "_PageTable":
        pages, owners = np.empty((2, room), np.int64)
        return cls(np.full(2 * room, -1), pages, owners, np.empty((room, 3, _WORDS), np.int64))


def written_bytes(accesses: Accesses) -> tuple[ByteSet, ByteSet]:
    """The bytes that a batch stores to, and those that two of its blocks do."""
    spans, table = store_spans(accesses), _PageTable.empty(_FIRST_ROOM)
    while (count := _mark(spans, accesses.blocks, table)) < 0:
        table = _PageTable.empty(4 * len(table.pages))
    order = np.argsort(table.pages[:count])
    pages, (earlier, latest, twice) = table.pages[order], table.states[order].transpose(1, 0, 2)
    return ByteSet(pages, earlier | latest), ByteSet(pages, twice).trimmed()


def store_spans(accesses: Accesses) -> Integers:
    """Rows of event, start and end. Lanes that store side by side make one row."""
    stores = np.flatnonzero(accesses.kinds == _STORE)
    # A sample mostly says how much room they need.
    sampled = _fill_spans(accesses, stores[::_SAMPLE], np.empty((0, 3), np.int64))
    spans = np.empty((sampled * _SAMPLE * 5 // 4, 3), np.int64)
    if (count := _fill_spans(accesses, stores, spans)) > len(spans):
        _fill_spans(accesses, stores, spans := np.empty((count, 3), np.int64))
    return spans[:count]


@compiled
def _fill_spans(accesses: Accesses, stores: Integers, spans: Integers) -> int:
    """Returns how many there are, also where `spans` is too short for them."""
    addresses, sizes, count = accesses.addresses, accesses.sizes, 0
    for event in stores:
        mask, rows, start, end = accesses.masks[event], accesses.rows[event], 0, _FREE
        while mask:
            lane, mask = next_lane(mask)
            size = lane_size(sizes, event, lane)
            for row in range(rows if size else 0):
                address = addresses[event, lane] + row * accesses.pitches[event]
                if address != end:
                    start, count = address, count + 1
                end = address + (size if rows == 1 else size // rows)
                if count <= len(spans):
                    spans[count - 1, 0], spans[count - 1, 1], spans[count - 1, 2] = (
                        event,
                        start,
                        end,
                    )
    return count


@inlined
def _word_mask(start: int, end: int) -> int:
    """The bits from `start` on that lie in its word and before `end`."""
    count = min(end - start, 64 - (start & 63))
    return (-1 if count == 64 else (1 << count) - 1) << (start & 63)


@compiled
def _mark(spans: Integers, blocks: Integers, table: _PageTable) -> int:
    """Returns the number of pages, or -1 if the table is too small."""
    slots, pages, owners, states = table
    page, row, count = _FREE, 0, 0
    for span in range(len(spans)):
        block, start, end = blocks[spans[span, 0]], spans[span, 1], spans[span, 2]
        while start < end:
            if start >> 9 != page:
                page = start >> 9
                slot = page * SCRAMBLER >> 32 & len(slots) - 1
                while slots[slot] >= 0 and pages[slots[slot]] != page:
                    slot = slot + 1 & len(slots) - 1
                if slots[slot] < 0:
                    if count == len(pages):
                        return -1
                    slots[slot], pages[count], owners[count], states[count] = count, page, block, 0
                    count += 1
                row = slots[slot]
            if owners[row] != block:
                owners[row] = block
                for word in range(_WORDS):
                    states[row, 0, word] |= states[row, 1, word]
            word, bits = start >> 6 & _WORDS - 1, _word_mask(start, end)
            states[row, 1, word] |= bits
            states[row, 2, word] |= bits & states[row, 0, word]
            start = (start | 63) + 1
    return count


def first_members(spans: Integers, members: ByteSet) -> Integers:
    """For each span, its first byte that is in the set, or -1."""
    _find_members(spans, members, found := np.full(len(spans), -1))
    return found


@compiled
def _find_members(spans: Integers, members: ByteSet, found: Integers) -> None:
    page, row = _FREE, -1
    for span in range(len(spans)):
        start, end = spans[span, 1], spans[span, 2]
        while start < end and found[span] < 0:
            if start >> 9 != page:
                page = start >> 9
                row = count_up_to(members.pages, page) - 1
            if row >= 0 and members.pages[row] == page:
                hits = members.bits[row, start >> 6 & _WORDS - 1] & _word_mask(start, end)
                if hits:
                    found[span] = start
                    while not hits >> (found[span] & 63) & 1:
                        found[span] += 1
            start = (start | 63) + 1


def first_strays(accesses: Accesses, starts: Integers, ends: Integers) -> Integers:
    """For each event, an address of it that reaches outside the allocations, or -1."""
    _find_strays(accesses, starts, ends, found := np.full(len(accesses.masks), -1))
    return found


@compiled
def _find_strays(accesses: Accesses, starts: Integers, ends: Integers, found: Integers) -> None:
    addresses, sizes = accesses.addresses, accesses.sizes
    for event, mask in enumerate(accesses.masks):
        low, high, total = event_span(addresses, sizes, mask, event)
        rows, at = accesses.rows[event], count_up_to(starts, low) - 1
        if not total or (rows == 1 and at >= 0 and high <= ends[at]):
            continue
        while mask and found[event] < 0:
            lane, mask = next_lane(mask)
            size = lane_size(sizes, event, lane)
            if size:
                address = addresses[event, lane]
                reach = (rows - 1) * accesses.pitches[event] + size // rows if rows else 1
                at = count_up_to(starts, address) - 1
                if at < 0 or address + reach > ends[at]:
                    found[event] = address & (1 << 63) - 1
