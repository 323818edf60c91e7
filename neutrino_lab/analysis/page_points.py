"""Turn each access or copy into one weighted point for each page that it hits."""

from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.meanings import AccessFields
from neutrino_lab.trace import Batch

#: The widest access of one lane. A larger one counts as that many of these.
PIECE_BYTES = 16


class PagePoints(NamedTuple):
    """`event` indexes the batch, and `lanes` counts the accesses of that event that hit `page`."""

    event: NDArray[np.int32]
    page: NDArray[np.int64]
    lanes: NDArray[np.unsignedinteger[Any]]

    @property
    def has_copies(self) -> bool:
        """Only their pieces need more than a byte to count."""
        return self.lanes.itemsize > 1


def page_points(batch: Batch, fields: AccessFields, page_bytes: int) -> tuple[PagePoints, int]:
    """The points, and the number of copies that have none as their shape is unknown.

    An access counts for the page of its first byte, unless it moves no bytes. Each row of a copy
    is cut into pieces of `PIECE_BYTES`, which count as accesses.
    """
    addresses = np.ascontiguousarray(batch.fields[fields.address]).view(np.uint64)
    page_bits = np.uint64(page_bytes.bit_length() - 1)
    if fields.size is None:
        return _lane_points(addresses, batch.mask, page_bits), 0
    sizes = batch.fields[fields.size]
    rows = batch.fields["rows"] if fields.has_shape else np.ones(len(batch), np.int64)
    # Triton masks a cp.async by a size of 0, and its address may then lie anywhere.
    masks = batch.mask & _lanes_above(sizes, 0)
    copies = masks & np.where(rows == 1, _lanes_above(sizes, PIECE_BYTES), masks)
    points = _lane_points(addresses, masks ^ copies, page_bits)
    unknown = int(np.bitwise_count(copies[rows == 0]).sum())
    copies[rows == 0] = 0
    if not copies.any():
        return points, unknown

    event, lane = np.nonzero(replace(batch, mask=copies).active)
    pitches = batch.fields["pitch"] if fields.has_shape else np.zeros(len(batch))
    shapes = [addresses[event, lane], sizes[event, lane], rows[event], pitches[event]]
    table = np.stack(shapes, 1, dtype=np.uint64, casting="unsafe")
    # The first call finds how many points there are.
    room = _room(_cut_copies(table, page_bits, *_room(0, np.uint32)), np.uint32)
    _cut_copies(table, page_bits, *room)
    pieces = room._replace(event=event.astype(np.int32)[room.event])
    return PagePoints._make(np.r_[pair] for pair in zip(points, pieces, strict=True)), unknown


def _lanes_above(sizes: NDArray[Any], limit: int) -> NDArray[np.uint64]:
    if not sizes.strides[1]:
        return np.where(sizes[:, 0] > limit, ~np.uint64(0), np.uint64(0))
    words = np.packbits((sizes > limit).ravel(), bitorder="little")
    return words.view(f"<u{sizes.shape[1] // 8}").astype(np.uint64)


def _room(size: int, weight: type[np.unsignedinteger[Any]]) -> PagePoints:
    return PagePoints(np.empty(size, np.int32), np.empty(size, np.int64), np.empty(size, weight))


def _lane_points(
    addresses: NDArray[np.uint64], masks: NDArray[np.uint64], page_bits: np.uint64
) -> PagePoints:
    room = _room(addresses.size, np.uint8)
    count = _collapse(addresses, masks.view(np.int64), page_bits, *room)
    return PagePoints._make(column[:count].copy() for column in room)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _collapse(
    addresses: NDArray[np.uint64],
    masks: NDArray[np.int64],
    page_bits: np.uint64,
    events: NDArray[np.int32],
    pages: NDArray[np.int64],
    lanes: NDArray[np.uint8],
) -> int:
    count = 0
    for event in range(len(masks)):
        first, highest = count, np.int64(-1)
        for lane in range(addresses.shape[1]):
            if not masks[event] >> lane & 1:
                continue
            page = np.int64(addresses[event, lane] >> page_bits)
            # Addresses mostly rise with the lane, and then there is nothing to search.
            at = count - 1 if page <= highest else -1
            while at >= first and pages[at] != page:
                at -= 1
            if at >= first:
                lanes[at] += 1
            else:
                events[count], pages[count], lanes[count] = event, page, 1
                count, highest = count + 1, max(highest, page)
    return count


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _cut_copies(
    table: NDArray[np.uint64],
    page_bits: np.uint64,
    copies: NDArray[np.int32],
    pages: NDArray[np.int64],
    pieces: NDArray[np.uint32],
) -> int:
    """`table` has address, size, rows and pitch. Writes the points unless there is no room."""
    count, one, piece = 0, np.uint64(1), np.uint64(PIECE_BYTES)
    for copy in range(len(table)):
        start, size, rows, pitch = table[copy]
        previous = np.int64(-1)
        for row in range(np.int64(rows)):
            address, left = start + np.uint64(row) * pitch, (size // rows + piece - one) // piece
            while left:
                page = address >> page_bits
                here = min(left, (((page + one) << page_bits) - address + piece - one) // piece)
                if np.int64(page) != previous:
                    count, previous = count + 1, np.int64(page)
                    if len(pages):
                        copies[count - 1], pages[count - 1], pieces[count - 1] = copy, previous, 0
                if len(pages):
                    pieces[count - 1] += here
                address, left = address + here * piece, left - here
    return count
