"""An axis of memory, folded to the pages that were touched."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Shorter gaps stay on the axis, where they show strides.
_MIN_FOLDED_PAGES = 16
_MAX_FOLDS = 1023


@dataclass(frozen=True)
class AddressAxis:
    """Some regions of memory end to end, with the gaps between them left out.

    An offset is a place on the axis, in bytes. Region `i` starts at `first_addresses[i]`, which
    lies at `first_offsets[i]`.
    """

    page_bytes: int
    first_addresses: NDArray[np.int64]
    first_offsets: NDArray[np.int64]
    size: int

    @classmethod
    def around(cls, pages: NDArray[np.int64], page_bytes: int) -> AddressAxis:
        """Fold the widest gaps between `pages`, which are sorted. Equal gaps fare alike."""
        if not len(pages):
            return cls(page_bytes, np.zeros(1, np.int64), np.zeros(1, np.int64), 0)
        gaps = np.diff(pages) - 1
        folds = np.flatnonzero(gaps >= _MIN_FOLDED_PAGES)
        if len(folds) > _MAX_FOLDS:
            folds = folds[gaps[folds] > np.sort(gaps[folds])[-_MAX_FOLDS - 1]]
        firsts, lasts = pages[np.r_[0, folds + 1]], pages[np.r_[folds, -1]]
        ends = (lasts - firsts + 1).cumsum() * page_bytes
        return cls(page_bytes, firsts * page_bytes, np.r_[0, ends[:-1]], int(ends[-1]))

    def offsets(self, addresses: ArrayLike) -> NDArray[np.int64]:
        """An address that is left out lies at its fold."""
        addresses = np.asarray(addresses).astype(np.int64)
        region = (np.searchsorted(self.first_addresses, addresses, "right") - 1).clip(0)
        firsts, ends = self.first_offsets, np.r_[self.first_offsets[1:], self.size]
        offsets: NDArray[np.int64] = addresses - self.first_addresses[region] + firsts[region]
        return offsets.clip(firsts[region], ends[region])

    def addresses(self, offsets: ArrayLike) -> NDArray[np.int64]:
        offsets = np.asarray(offsets, np.int64)
        region = (np.searchsorted(self.first_offsets, offsets, "right") - 1).clip(0)
        addresses: NDArray[np.int64] = offsets + (self.first_addresses - self.first_offsets)[region]
        return addresses
