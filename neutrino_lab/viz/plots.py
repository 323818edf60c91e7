"""The explorer's pictures as HoloViews objects, and what can be read back from them."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from neutrino_lab import analysis
from neutrino_lab.analysis.access_counting import AccessFilter
from neutrino_lab.analysis.schedule import schedule
from neutrino_lab.analysis.time_bases import TimeBase, check_time_base
from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.trace import Launch
from neutrino_lab.viz.block_views import CdfView, SmView
from neutrino_lab.viz.dmat_view import DmatView
from neutrino_lab.viz.explorer import latest_selection
from neutrino_lab.viz.places import sites_of
from neutrino_lab.viz.progress_bar import progress_bar
from neutrino_lab.viz.progress_view import ProgressView
from neutrino_lab.viz.rate_views import AMOUNTS, RateView, RooflineView, TensorCoreView
from neutrino_lab.viz.view import View
from neutrino_lab.viz.warp_view import WarpView

Numbers = int | Iterable[int] | None


def dmat(
    launch: Launch,
    name: str = "dmat",
    *,
    time: TimeBase = "cycles",
    page_bytes: int | None = None,
    kind: str | None = None,
    tensor: str | None = None,
    line: Numbers = None,
    site: Numbers = None,
    sm: Numbers = None,
    block: Numbers = None,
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
        The least memory in a row: a power of two. By default a zoom reaches single accesses.
    kind, tensor, line, site, sm, block
        Keep only these accesses. `kind` is "load", "store" or "atomic", and `tensor` a name. The
        others are a number or several: `site` indexes `launch.sites`, and `block` is linear.
    """
    check_time_base(time)
    is_size = isinstance(page_bytes, int) and 0 < page_bytes < 1 << 48
    if page_bytes is not None and not (is_size and page_bytes.bit_count() == 1):
        raise TraceError(f"page_bytes must be a power of two, not {page_bytes!r}.")
    if kind not in (None, *ACCESS_KINDS):
        raise TraceError(f"kind must be one of {', '.join(ACCESS_KINDS)}, not {kind!r}.")
    with progress_bar():
        accesses, sites = analysis.accesses(launch, name), _numbers(site, "site")
        if (lines := _numbers(line, "line")) is not None:
            on_lines = (i for i, each in enumerate(sites_of(launch)) if each.line in lines)
            sites = tuple(index for index in on_lines if sites is None or index in sites)
        for wanted, field, saved in (
            (kind, "kind", accesses.fields.kind),
            (sites, "site", accesses.fields.site),
        ):
            if wanted is not None and not saved:
                raise TraceError(f"Map '{name}' cannot be filtered so. Save nl.{field} in it.")
        kinds = (kind,) if kind else None
        where = AccessFilter(kinds, sites, _numbers(sm, "sm"), _numbers(block, "block"))
        return _plot(DmatView(accesses, time, where, tensor, page_bytes))


def block_cdf(launch: Launch) -> Any:
    """The share of blocks that ran for at most each time, as a `hv.Curve` with its tail marked.

    The launch needs the probe `block_sched`. A block's time runs from the start of its first warp
    to the end of its last.
    """
    return _plot(CdfView(launch, schedule(launch)))


def sm_timeline(launch: Launch) -> Any:
    """The blocks on each SM over the global timer, as a `hv.DynamicMap`. Needs `block_sched`."""
    return _plot(SmView(launch, schedule(launch)))


def warp_timeline(launch: Launch, block: int = 0) -> Any:
    """A row for each warp of one block, as a `hv.DynamicMap`. Needs `warp_timeline`."""
    return _plot(WarpView(launch, block))


def throughput(launch: Launch) -> Any:
    """Bytes/s by `dmat`, and FLOP/s and tensor-core activity by `flops`, over the global timer.

    Several of them come as a `hv.Layout` on one time axis.
    """
    with progress_bar():
        rates = analysis.throughput(launch)
        views: list[View] = [RateView(launch, rates, x) for x in AMOUNTS if f"{x}_rate" in rates]
        if "flops" in launch.maps and (work := analysis.tensor_cores(launch))["activity"].any():
            views.append(TensorCoreView(launch, work))
    return _plot(*views)


def progress(launch: Launch, name: str = "program_progress", *, time: TimeBase = "cycles") -> Any:
    """Each block's pace as a `hv.Path`, for any map that saves `nl.elapsed()` for each event.

    A steep line is a fast block, and a flat stretch a stall. `time` is as in `dmat`.
    """
    return _plot(ProgressView(launch, name, time))


def roofline(launch: Launch, *, duration_us: float | None = None, model_l2: bool = False) -> Any:
    """`lab.analysis.roofline` on logarithmic axes, as a `hv.Overlay` of roofs and points."""
    with progress_bar():
        table = analysis.roofline(launch, duration_us=duration_us, model_l2=model_l2)
    return _plot(RooflineView(launch, table))


def selection(plot: Any = None) -> pd.DataFrame:
    """The records in a DMAT's window and under its filters, as rows of `launch.records`.

    `plot` is a result of `dmat`. The default is the DMAT of the explorer that was used last.
    """
    if plot is None:
        return latest_selection()
    if not isinstance(view := _views(plot)[0], DmatView):
        raise TraceError("Only a DMAT has a selection. Give a result of lab.viz.dmat.")
    plot[()]  # A DynamicMap follows its streams only when it is asked for an image.
    with progress_bar():
        return view.selection()


def to_png(plot: Any, path: str | os.PathLike[str], *, scale: float = 2) -> None:
    """Draw a plot of this module as it is zoomed, 900 × `scale` pixels wide. Needs no browser."""
    from neutrino_lab.viz.holoviews_plot import current_window
    from neutrino_lab.viz.still import stacked_png

    views = _views(plot)
    if not (isinstance(scale, int | float) and 0.5 <= scale <= 8):
        raise TraceError(f"scale must be a number from 0.5 to 8, not {scale!r}.")
    windows = [current_window(view, plot) for view in views]
    Path(path).expanduser().write_bytes(stacked_png(views, windows, scale))


def _plot(*views: View) -> Any:
    # HoloViews takes seconds to import, and the explorer draws without it.
    from neutrino_lab.viz.holoviews_plot import holoviews_plot

    plot = holoviews_plot(views)
    plot.neutrino_views = views
    return plot


def _views(plot: Any) -> tuple[View, ...]:
    views: tuple[View, ...] | None = getattr(plot, "__dict__", {}).get("neutrino_views")
    if views is None:
        raise TraceError(f"Expected a plot as lab.viz returned it, not a {type(plot).__name__}.")
    return views


def _numbers(given: Numbers, name: str) -> tuple[int, ...] | None:
    if given is None:
        return None
    values = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(value, Integral) for value in values):
        raise TraceError(f"{name} must be a whole number or several, not {given!r:.80}.")
    return values
