"""An axis of pages, folded to the memory that was touched."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Shorter gaps stay on the axis, where they show strides.
_MIN_FOLDED_PAGES = 16
_MAX_FOLDS = 1023


@dataclass(frozen=True)
class AddressAxis:
    """A row for each page of some regions of memory, with the gaps between regions left out.

    Region `i` starts at page `first_pages[i]`, in row `first_rows[i]`.
    """

    page_bytes: int
    first_pages: NDArray[np.int64]
    first_rows: NDArray[np.int64]
    row_count: int

    @classmethod
    def around(cls, pages: NDArray[np.int64], page_bytes: int) -> AddressAxis:
        """Fold the widest gaps between `pages`, which are sorted and distinct."""
        if not len(pages):
            return cls(page_bytes, np.zeros(1, np.int64), np.zeros(1, np.int64), 0)
        gaps = np.diff(pages) - 1
        folds = np.flatnonzero(gaps >= _MIN_FOLDED_PAGES)
        folds = np.sort(folds[np.argsort(-gaps[folds], kind="stable")[:_MAX_FOLDS]])
        firsts, lasts = pages[np.r_[0, folds + 1]], pages[np.r_[folds, -1]]
        ends = (lasts - firsts + 1).cumsum()
        return cls(page_bytes, firsts, np.r_[0, ends[:-1]], int(ends[-1]))

    def rows(self, pages: NDArray[np.int64]) -> NDArray[np.int64]:
        """The row of each page. The pages must lie on the axis."""
        region = np.searchsorted(self.first_pages, pages, "right") - 1
        return pages - (self.first_pages - self.first_rows)[region]

    def addresses(self, rows: ArrayLike) -> NDArray[np.uint64]:
        """The address at which the page of each row starts."""
        rows = np.asarray(rows, np.int64)
        region = np.searchsorted(self.first_rows, rows, "right") - 1
        pages = rows + (self.first_pages - self.first_rows)[region]
        addresses: NDArray[np.uint64] = pages.astype(np.uint64) * np.uint64(self.page_bytes)
        return addresses
