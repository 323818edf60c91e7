"""A histogram of a hash map, summed over its keys."""

from typing import Any

import holoviews as hv
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from neutrino_lab.probes.schema import Field
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import unit_attributes
from neutrino_lab.trace.overview import counted
from neutrino_lab.trace.table import BUCKET_HIGHS, BUCKET_LOWS, MapTable
from neutrino_lab.viz.view import GRID_OPTIONS, LINE_COLOUR, draw_grid, format_ticks, plot_options
from neutrino_lab.viz.wording import with_caveats

_MOST_TICKS = 12
_FEWEST_BUCKETS = 8
_HALF_WIDTH = 0.47


def bucket_span(counts: NDArray[Any]) -> range:
    """From the first bucket that any row of `counts` uses, to the last."""
    used = np.flatnonzero(counts.any(0))
    return range(used[0], used[-1] + 1) if len(used) else range(1)


def bucket_bounds(first: int, last: int) -> str:
    low, high = BUCKET_LOWS[first], BUCKET_HIGHS[last]
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


class HistogramView:
    """Bucket `b` lies between `b` and `b + 1`, so the ticks are the bounds."""

    height = 230

    def __init__(self, launch: Launch, table: MapTable, field: Field) -> None:
        counts = table.columns[field.name]
        span, sums = bucket_span(counts), counts.sum(0)
        self._launch = launch
        self._buckets, self._counts = np.array(span), sums[span.start : span.stop]
        margin = max((_FEWEST_BUCKETS - len(span) + 1) // 2, 1)
        self._x_limits = max(span.start - margin, 0), min(span.stop + margin, len(sums))
        self._y_limits = (0, 1.08 * sums.max(initial=1))
        edges = range(*self._x_limits)
        self._ticks = {b: _short(BUCKET_LOWS[b]) for b in edges[:: len(edges) // _MOST_TICKS + 1]}
        units = unit_attributes(field.unit, launch).get("units")
        self._label = f"{field.name}, {units}" if units else field.name

        self.title = f"Distribution of {field.name} ({table.schema.name})"
        caption = counted(int(sums.sum()), "value", "values")
        if sums.any():
            median = int(np.searchsorted(sums.cumsum(), sums.sum() / 2))
            caption += f", with the median in {bucket_bounds(median, median)} {units or ''}"
        self.caption = with_caveats(caption.rstrip(), launch, table.schema.name)

    def plot(self) -> Any:
        middles, bounds = self._buckets + 0.5, [bucket_bounds(b, b) for b in self._buckets]
        corners = middles - _HALF_WIDTH, 0 * middles, middles + _HALF_WIDTH, self._counts * 1.0
        bars = hv.Rectangles((*corners, bounds, self._counts * 1.0), vdims=["bounds", "records"])
        tooltips = [("values", "@bounds"), ("records", "@records{0,0}")]
        return bars.opts(
            color=LINE_COLOUR,
            line_color=None,
            xlabel=self._label,
            ylabel="Records",
            xticks=list(self._ticks.items()),
            xlim=self._x_limits,
            ylim=self._y_limits,
            hooks=[_format_axes],
            **GRID_OPTIONS,
            **plot_options(self._launch, self.height, tooltips),
        )

    def draw(self, axes: Axes) -> None:
        axes.bar(self._buckets + 0.5, self._counts, 2 * _HALF_WIDTH, color=LINE_COLOUR)
        axes.set_xticks(list(self._ticks), self._ticks.values())
        axes.set(xlim=self._x_limits, ylim=self._y_limits, xlabel=self._label, ylabel="Records")
        axes.yaxis.set_major_formatter("{x:,.10g}")
        draw_grid(axes)


def _short(bound: int) -> str:
    return f"{bound:,}" if bound < 1 << 20 else f"2^{bound.bit_length() - 1}"


def _format_axes(plot: Any, bars: Any) -> None:
    format_ticks(plot.state.yaxis[0], "0,0.[0]")
