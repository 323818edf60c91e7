"""A histogram of a hash map, summed over its keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.schema import Field
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import unit_attributes
from neutrino_lab.trace.overview import counted
from neutrino_lab.trace.table import BUCKET_HIGHS, BUCKET_LOWS, MapTable
from neutrino_lab.viz.chart import Axis, Boxes, corners
from neutrino_lab.viz.view import FixedView
from neutrino_lab.viz.wording import sample_stamp, with_caveats

_MOST_TICKS = 12
_FEWEST_BUCKETS = 8


def bucket_span(counts: NDArray[Any]) -> range:
    """From the first bucket that any row of `counts` uses, to the last."""
    used = np.flatnonzero(counts.any(0))
    return range(used[0], used[-1] + 1) if len(used) else range(1)


def bucket_bounds(first: int, last: int) -> str:
    low, high = BUCKET_LOWS[first], BUCKET_HIGHS[last]
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


class HistogramView(FixedView):
    """Bucket `b` lies between `b` and `b + 1`, so the ticks are the bounds."""

    height = 230

    def __init__(self, launch: Launch, table: MapTable, field: Field) -> None:
        counts = table.columns[field.name]
        span, sums = bucket_span(counts), counts.sum(0)
        margin = max((_FEWEST_BUCKETS - len(span) + 1) // 2, 1)
        limits = max(span.start - margin, 0), min(span.stop + margin, len(sums))
        edges = range(*limits)[:: (limits[1] - limits[0]) // _MOST_TICKS + 1]
        units = unit_attributes(field.unit, launch).get("units")
        label = f"{field.name}, {units}" if units else field.name
        self.x = Axis("bucket", label, limits, ticks={b: _short(BUCKET_LOWS[b]) for b in edges})
        self.y = Axis("records", "Records", (0, 1.08 * sums.max(initial=1)))
        tips = [f"{bucket_bounds(b, b)}\n{counted(sums[b], 'record', 'records')}" for b in span]
        self.fixed = [bars(np.arange(span.start, span.stop + 1), sums[span], tips)]

        self.title = f"Distribution of {field.name} ({table.schema.name})"
        caption = counted(int(sums.sum()), "value", "values")
        if sums.any():
            median = int(np.searchsorted(sums.cumsum(), sums.sum() / 2))
            caption += f", with the median in {bucket_bounds(median, median)} {units or ''}"
        self.caption = with_caveats(caption.rstrip(), launch, table.schema.name)
        self.stamp = sample_stamp(launch)


def bars(edges: NDArray[Any], heights: NDArray[Any], tips: list[str]) -> Boxes:
    gap = 0.04 * np.diff(edges)
    return Boxes(tips=tips, corners=corners(edges[:-1] + gap, 0, edges[1:] - gap, heights))


def _short(bound: int) -> str:
    return f"{bound:,}" if bound < 1 << 20 else f"2^{bound.bit_length() - 1}"
