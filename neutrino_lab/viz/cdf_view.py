"""The distribution of block times."""

from typing import Any

import holoviews as hv
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from neutrino_lab.analysis import block_times
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import sm_clock
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.view import GRID_OPTIONS, LINE_COLOUR, draw_grid, format_ticks, plot_options
from neutrino_lab.viz.wording import with_caveats

_SHARE_LABEL = "Blocks at most this long"
_SHARE_LIMITS = (0, 1.04)
_STEPS_PER_AXIS = 2000


def block_cdf(launch: Launch) -> Any:
    """The share of blocks that ran for at most each time, as a `hv.Curve`.

    The launch needs the probe `block_sched`. A block's time runs from the start of its first warp
    to the end of its last.
    """
    return CdfView(launch).plot()


class CdfView:
    title = "Block times"
    height = 260

    def __init__(self, launch: Launch) -> None:
        times = np.sort(block_times(launch)["cycles"].to_numpy())
        self._launch, clock = launch, sm_clock(launch.route)
        self._unit, self._time_label = clock.unit, f"Block time on the {clock.label}"
        self._times, self._shares = _steps(times)
        self._x_limits = (0, 1.03 * times.max(initial=1))

        self.caption = counted(len(times), "block", "blocks")
        if len(times):
            self.caption += (
                f": fastest {times[0]:,}, median {times[(len(times) - 1) // 2]:,}, "
                f"slowest {times[-1]:,} {clock.unit}"
            )
        self.caption = with_caveats(self.caption, launch, "block_sched")
        if missing := len(launch.recorded_blocks) - len(times):
            self.caption += f". No time for {counted(missing, 'block', 'blocks')}"

    def plot(self) -> Any:
        tooltips = [(self._unit, "@cycles{0,0}"), ("blocks", "@share{0.0%}")]
        curve = hv.Curve(
            (self._times, self._shares), [("cycles", self._time_label)], [("share", _SHARE_LABEL)]
        )
        return curve.opts(
            interpolation="steps-post",
            color=LINE_COLOUR,
            xlim=self._x_limits,
            ylim=_SHARE_LIMITS,
            hooks=[_format_axes],
            **GRID_OPTIONS,
            **plot_options(self._launch, self.height, tooltips),
        )

    def draw(self, axes: Axes) -> None:
        axes.step(self._times, self._shares, where="post", color=LINE_COLOUR)
        axes.set(xlim=self._x_limits, ylim=_SHARE_LIMITS)
        axes.set(xlabel=self._time_label, ylabel=_SHARE_LABEL)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        draw_grid(axes)


def _format_axes(plot: Any, curve: Any) -> None:
    format_ticks(plot.state.xaxis[0], "0,0.[0]")
    format_ticks(plot.state.yaxis[0], "0.[00]%")


def _steps(times: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Exact points of the curve, from a share of 0. A long curve is thinned along both axes."""
    if not len(times):
        return times, np.empty(0)
    by_share = times[np.linspace(0, len(times) - 1, _STEPS_PER_AXIS).round().astype(int)]
    spaced = np.linspace(times[0], times[-1], _STEPS_PER_AXIS).astype(times.dtype)
    corners = np.union1d(by_share, times[np.searchsorted(times, spaced, "right") - 1])
    shares = np.searchsorted(times, corners, "right") / len(times)
    return np.r_[corners[0], corners], np.r_[0, shares]
