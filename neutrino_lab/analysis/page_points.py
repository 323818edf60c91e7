"""Collapse the lanes of each access that hit the same page to one weighted point."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace import Batch


class PagePoints(NamedTuple):
    """`event` indexes the batch, and `lanes` counts the lanes of that event that hit `page`."""

    event: NDArray[np.int32]
    page: NDArray[np.int64]
    lanes: NDArray[np.uint8]


def page_points(batch: Batch, page_bytes: int) -> PagePoints:
    """An access counts for the page of its first byte, unless it moves no bytes."""
    masks, nbytes = batch.mask, batch.fields["nbytes"]
    # Triton masks a cp.async by a size of 0, and its address may then lie anywhere.
    if not nbytes.strides[1]:
        masks = np.where(nbytes[:, 0] > 0, masks, np.uint64(0))
    else:
        words = np.packbits(nbytes > 0, 1, "little").view(f"<u{batch.warp_size // 8}")
        masks = masks & words[:, 0]
    addresses = np.ascontiguousarray(batch.fields["addr"])
    room = PagePoints(*(np.empty(addresses.size, t) for t in ("int32", "int64", "uint8")))
    page_bits = np.uint64(page_bytes.bit_length() - 1)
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
