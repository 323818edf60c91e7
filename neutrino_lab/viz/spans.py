"""Timelines of boxes, of which there may be far more than pixels."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.viz.chart import Boxes, Mark
from neutrino_lab.viz.view import Detail, View, Window

_MOST_WITH_TIPS = 1200
_REACH_PIXELS = 2


@dataclass(frozen=True)
class Spans:
    """All boxes of one kind. `describe` takes the `keys` entry of one of them."""

    boxes: Boxes
    keys: NDArray[Any]
    describe: Callable[[int], Detail]

    def within(self, window: Window) -> Boxes:
        inside = self.reaching(*window.x, *window.y)
        corners = self.boxes.corners[inside]
        if len(corners) > _MOST_WITH_TIPS:
            corners = _merged(corners, window.pixel)
        # A hairline parts boxes that follow each other at once.
        corners[corners[:, 2] - corners[:, 0] > 4 * window.pixel, 2] -= window.pixel
        keys = self.keys[inside].tolist() if len(inside) <= _MOST_WITH_TIPS else []
        details = list(map(self.describe, keys))
        tips, picks = [each.text for each in details], [each.pick or {} for each in details]
        return replace(self.boxes, corners=corners, tips=tips, picks=picks if any(picks) else ())

    def reaching(self, x0: float, x1: float, y0: float, y1: float) -> NDArray[np.intp]:
        left, bottom, right, top = self.boxes.corners.T
        return np.flatnonzero((right >= x0) & (left <= x1) & (top >= y0) & (bottom <= y1))


class SpansView(View):
    """Later `spans` are drawn over earlier ones."""

    is_dynamic = has_details = True
    spans: list[Spans]
    _reach = 0.0

    def marks(self, window: Window) -> list[Mark]:
        self._reach = _REACH_PIXELS * window.pixel
        return [each.within(window) for each in self.spans]

    def detail(self, x: float, y: float) -> Detail | None:
        for each in reversed(self.spans):
            if len(found := each.reaching(x - self._reach, x + self._reach, y, y)):
                return each.describe(int(each.keys[found[-1]]))
        return None


def stack(starts: Any, ends: Any, most: int | None = None) -> NDArray[np.int64]:
    """A level for each span. Those on one level do not overlap, unless `most` forces it."""
    starts, ends = np.asarray(starts), np.asarray(ends)
    order, levels = np.argsort(starts, kind="stable"), np.empty(len(starts), np.int64)
    busy: list[tuple[float, int]] = []
    for index, start, end in zip(
        *(x.tolist() for x in (order, starts[order], ends[order])), strict=True
    ):
        is_reused = busy and (busy[0][0] <= start or len(busy) == most)
        levels[index] = level = heapq.heappop(busy)[1] if is_reused else len(busy)
        heapq.heappush(busy, (end, level))
    return levels


def _merged(corners: NDArray[np.float64], pixel: float) -> NDArray[np.float64]:
    """Boxes within one pixel of one row become a box as wide as their sum."""
    widths = corners[:, 2] - corners[:, 0]
    narrow, widths = corners[widths < pixel], widths[widths < pixel]
    cells = narrow[:, 1] + 1j * np.floor(narrow[:, 0] / pixel)
    _, firsts, group = np.unique(cells, return_index=True, return_inverse=True)
    narrow = narrow[firsts]
    narrow[:, 2] = narrow[:, 0] + np.bincount(group, widths, len(firsts))
    return np.vstack([corners[corners[:, 2] - corners[:, 0] >= pixel], narrow])
