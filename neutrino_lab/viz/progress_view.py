"""A line for each block: how many events it had saved at each time."""

from typing import Any

import holoviews as hv
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from neutrino_lab import analysis
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import GRID_OPTIONS, LINE_COLOUR, draw_grid, format_ticks, plot_options
from neutrino_lab.viz.wording import with_caveats

_EVENTS_LABEL = "Events so far, in all warps of a block"


def progress(launch: Launch, name: str = "program_progress", *, time: TimeBase = "cycles") -> Any:
    """Each block's pace as a `hv.Path`, for any map that saves `nl.elapsed()` for each event.

    A steep line is a fast block, and a flat stretch a stall. `time` is as in `dmat`.
    """
    return ProgressView(launch, name, time).plot()


class ProgressView:
    height = 320

    def __init__(self, launch: Launch, name: str, time: TimeBase) -> None:
        points = analysis.progress(launch, name, time=time)
        self._launch = launch
        self._axis = TimeAxis(time, launch.route, analysis.sm_frequency(launch))
        points["time"] = points["time"] / self._axis.ticks_per_unit
        self._x_limits = (0, 1.03 * points["time"].to_numpy().max(initial=1))
        self._y_limits = (0, 1.04 * points["events"].to_numpy().max(initial=1))
        self._lines = {}
        for block, line in points.groupby("grid"):
            corners = line[["time", "events"]].to_numpy()
            # Rising from 0, even a block of one event has a line.
            self._lines[block] = np.vstack([[corners[0, 0], 0], corners])
        # Where many lines overlap, their density shows.
        self._alpha = float(np.clip(3 / max(len(self._lines), 1) ** 0.5, 0.2, 1))

        counts = launch.warps(name).event_count.sum(1)
        self.title = f"Progress over time ({name})"
        caption = f"{counted(counts.sum(), 'event', 'events')} in "
        caption += counted(busy := int(np.count_nonzero(counts)), "block", "blocks")
        if len(self._lines) < busy:
            caption += f", of which {len(self._lines):,} are drawn"
        self.caption = with_caveats(caption, launch, name)

    def plot(self) -> Any:
        lines = [
            {"time": line[:, 0], "events": line[:, 1], "block": block}
            for block, line in self._lines.items()
        ]
        tooltips = [("block", "@block"), self._axis.tooltip, ("events", "$y{0,0}")]
        kdims = [("time", self._axis.label), ("events", _EVENTS_LABEL)]
        return hv.Path(lines, kdims, "block").opts(
            color=LINE_COLOUR,
            line_alpha=self._alpha,
            line_width=1.5,
            show_legend=False,
            xlim=self._x_limits,
            ylim=self._y_limits,
            hooks=[_format_axes],
            **GRID_OPTIONS,
            **plot_options(self._launch, self.height, tooltips),
        )

    def draw(self, axes: Axes) -> None:
        lines = list(self._lines.values())
        axes.add_collection(LineCollection(lines, color=LINE_COLOUR, alpha=self._alpha, lw=1.1))
        axes.set(xlim=self._x_limits, ylim=self._y_limits)
        axes.set(xlabel=self._axis.label, ylabel=_EVENTS_LABEL)
        axes.yaxis.set_major_formatter("{x:,.10g}")
        draw_grid(axes)


def _format_axes(plot: Any, lines: Any) -> None:
    format_ticks(plot.state.xaxis[0], "0,0.[000]")
    format_ticks(plot.state.yaxis[0], "0,0.[0]")
