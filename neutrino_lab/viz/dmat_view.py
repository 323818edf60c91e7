"""The DMAT: time along x, pages along y, and the number of accesses as colour."""

from functools import partial
from typing import Any

import holoviews as hv
import numpy as np
from bokeh.models import FixedTicker
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from neutrino_lab.analysis.accesses import PageAccesses, page_accesses
from neutrino_lab.analysis.page_points import PIECE_BYTES
from neutrino_lab.analysis.time_bases import TimeBase, check_time_base
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.address_ticks import fold_rows, label_addresses, tick_rows
from neutrino_lab.viz.raster import Cells, Raster, rasterize
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import LIGHT_PALETTE, RULE_COLOUR, format_ticks, plot_options
from neutrino_lab.viz.wording import binary_size, with_caveats

Interval = tuple[float, float]

_BUILT_IN = ("dmat", "smem_access")
# The area inside the axes, until the browser reports it.
_FRAME_WIDTH, _FRAME_HEIGHT = 640, 360


def dmat(
    launch: Launch, name: str = "dmat", *, time: TimeBase = "cycles", page_bytes: int | None = None
) -> Any:
    """The launch's memory accesses over time, as a `hv.DynamicMap` of `hv.Image`.

    Each cell holds the number of lane accesses in it, counted again at every zoom.

    Parameters
    ----------
    launch
        A launch under the probe `dmat`.
    name
        Another map of accesses, such as "smem_access".
    time
        "cycles" is the SM clock since each warp started, which shows the algorithm. "timer" is
        the GPU-wide timer, which shows the load on memory.
    page_bytes
        The memory in a row: a power of two from 32. By default 4096, or less for a small launch.
    """
    check_time_base(time)
    return DmatView(page_accesses(launch, name, page_bytes=page_bytes), time).plot()


class DmatView:
    height = 440

    def __init__(self, accesses: PageAccesses, time: TimeBase) -> None:
        self._accesses, self._time, self._axis = accesses, time, accesses.axis
        self._last: tuple[tuple[Cells, Cells], Raster] | None = None
        self._clock = TimeAxis(time, accesses.launch.route, accesses.frequency)
        self._x_limits = _padded(max(accesses.end(time), 1) / self._clock.ticks_per_unit)
        self._y_limits = _padded(max(self._axis.row_count, 1))
        is_shared = accesses.fields.is_shared
        place = "Offset in shared memory" if is_shared else "Address"
        self._address_label = f"{place} (untouched memory left out)"

        self.title = f"{'Shared memory' if is_shared else 'Memory'} accesses over time"
        if accesses.name not in _BUILT_IN:
            self.title += f" ({accesses.name})"
        caption = counted(accesses.lane_count, "lane access", "lane accesses")
        caption += f", in pages of {binary_size(self._axis.page_bytes)}"
        if accesses.has_copies:
            caption += f". A copy counts as one for each {PIECE_BYTES} B"
        if unknown := accesses.unknown_copies:
            caption += f". Not drawn: {counted(unknown, 'copy', 'copies')} of unknown shape"
        self.caption = with_caveats(caption, accesses.launch, accesses.name)

    def plot(self) -> Any:
        return hv.DynamicMap(self._image, streams=[hv.streams.RangeXY(), hv.streams.PlotSize()])

    def draw(self, axes: Axes) -> None:
        raster = self._raster(self._x_limits, self._y_limits, _FRAME_WIDTH, _FRAME_HEIGHT)
        left, bottom, right, top = self._bounds(raster)
        # A cell is no whole number of pixels, and the nearest pixel would draw bands. So cells
        # are enlarged by a whole factor and only the rest is blended, as in bridge.js.
        pixels_per_cell = np.divide(axes.bbox.size[::-1], raster.counts.shape)
        factors = np.maximum(np.round(pixels_per_cell), 1).astype(int)
        image = axes.imshow(
            np.ma.masked_equal(np.kron(raster.counts, np.ones(factors)), 0),
            ListedColormap(LIGHT_PALETTE),
            LogNorm(*_colour_limits(raster)),
            aspect="auto",
            interpolation="bilinear",
            interpolation_stage="rgba",
            origin="lower",
            extent=(left, right, bottom, top),
        )
        rows = tick_rows(self._axis, *self._y_limits)
        axes.set_yticks(rows, map(hex, self._axis.addresses(rows).tolist()), family="monospace")
        axes.hlines(fold_rows(self._axis), *self._x_limits, RULE_COLOUR, linewidth=0.8)
        axes.set(xlim=self._x_limits, ylim=self._y_limits)
        axes.set(xlabel=self._clock.label, ylabel=self._address_label)
        bar = axes.figure.colorbar(image, label=self._count_label(raster), aspect=32, pad=0.015)
        bar.ax.yaxis.set_major_formatter("{x:,.10g}")
        bar.minorticks_off()
        bar.set_ticks(_colour_ticks(raster))

    def _image(
        self,
        x_range: Interval | None,
        y_range: Interval | None,
        width: int | None,
        height: int | None,
        scale: float,
    ) -> Any:
        x_range, y_range = x_range or self._x_limits, y_range or self._y_limits
        raster = self._raster(x_range, y_range, width or _FRAME_WIDTH, height or _FRAME_HEIGHT)
        image = hv.Image(
            raster.counts[::-1],
            kdims=[(self._time, self._clock.label), ("row", self._address_label)],
            vdims=[("accesses", self._count_label(raster))],
            bounds=self._bounds(raster),
        )
        # Not methods: HoloViews caches options for good, and would keep the launch alive.
        hooks = [
            partial(_label_colours, _colour_ticks(raster)),
            partial(label_addresses, self._axis, y_range),
            partial(_set_up_zoom, self._x_limits, self._y_limits, 1 / self._clock.ticks_per_unit),
        ]
        tooltips = [
            ("page", "$y{custom}"),
            self._clock.tooltip,
            ("lane accesses", "@image{0,0}"),
        ]
        return image.opts(
            xlim=self._x_limits,
            ylim=self._y_limits,
            clim=_colour_limits(raster),
            cmap=LIGHT_PALETTE,
            cnorm="log",
            clipping_colors={"min": "transparent"},
            colorbar=True,
            colorbar_opts={"width": 12, "title_standoff": 8, "title_text_font_style": "normal"},
            hooks=hooks,
            **plot_options(self._accesses.launch, self.height, tooltips),
        )

    def _raster(self, x_range: Interval, y_range: Interval, width: int, height: int) -> Raster:
        start, end = sorted(x * self._clock.ticks_per_unit for x in x_range)
        grid = Cells.covering(start, end, width), Cells.covering(min(y_range), max(y_range), height)
        # The still, the first live picture and its fit to the browser often share their grid.
        if self._last is None or self._last[0] != grid:
            self._last = grid, rasterize(self._accesses, self._time, *grid)
        return self._last[1]

    def _bounds(self, raster: Raster) -> tuple[float, float, float, float]:
        times, rows, scale = raster.times, raster.rows, self._clock.ticks_per_unit
        return times.start / scale, rows.start, times.stop / scale, rows.stop

    def _count_label(self, raster: Raster) -> str:
        memory = binary_size(raster.rows.step * self._axis.page_bytes)
        unit = self._clock.tick_unit
        duration = counted(raster.times.step, unit if unit == "ns" else unit[:-1], unit)
        return f"Lane accesses per {memory} × {duration}"


def _padded(end: float) -> Interval:
    """Without a margin, the frame would cover the first and last accesses."""
    return -0.01 * end, 1.01 * end


def _colour_limits(raster: Raster) -> Interval:
    """Cells that are all alike get the strongest colour, rather than the faintest."""
    highest = raster.counts.max(initial=1)
    return float(raster.counts.min(initial=highest / 2, where=raster.counts > 0)), float(highest)


def _colour_ticks(raster: Raster) -> list[int]:
    """Powers of two, as a full warp is 32 accesses."""
    low, high = _colour_limits(raster)
    powers = [1 << bit for bit in range(int(high).bit_length()) if 1 << bit >= low]
    return powers[:: len(powers) // 8 + 1]


def _label_colours(ticks: list[int], plot: Any, image: Any) -> None:
    bar = plot.handles["colorbar"]
    bar.update(title=image.vdims[0].label, ticker=FixedTicker(ticks=ticks))
    format_ticks(bar, "0,0")


def _set_up_zoom(x: Interval, y: Interval, tick: float, plot: Any, image: Any) -> None:
    plot.state.x_range.update(bounds=x, min_interval=tick)
    plot.state.y_range.update(bounds=y, min_interval=1)
    format_ticks(plot.state.xaxis[0], "0,0.[000]")
