"""Views as a PNG: for notebooks that are read without a kernel, and for export."""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import matplotlib.style
import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy
from numpy.typing import NDArray

from neutrino_lab.viz import palettes
from neutrino_lab.viz.chart import GREY, Axis, Boxes, Image, Lines, Mark, Names
from neutrino_lab.viz.view import View, Window

_WIDTH, _DPI = 900, 100
_TITLE_COLUMNS = 105
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "text.parse_math": False,
}


def stacked_png(views: Sequence[View], windows: Sequence[Window], scale: float) -> bytes:
    rows = [
        _picture([view], [window], "", scale) for view, window in zip(views, windows, strict=True)
    ]
    PIL.Image.fromarray(np.vstack(rows)).save(png := BytesIO(), "png")
    return png.getvalue()


def still_png(views: Sequence[View], kernel: str, wanted_bytes: int) -> bytes:
    """The views side by side. With few enough colours, even noise fits a notebook's budget."""
    windows = [view.whole(_WIDTH // len(views)) for view in views]
    image = PIL.Image.fromarray(_picture(views, windows, kernel, 1))
    for colours in (192, 48, 24):
        image.quantize(colours, PIL.Image.Quantize.MAXCOVERAGE).save(png := BytesIO(), "png")
        if png.tell() <= wanted_bytes:
            break
    return png.getvalue()


def _picture(
    views: Sequence[View], windows: Sequence[Window], kernel: str, scale: float
) -> NDArray[np.uint8]:
    # No pyplot, which would show the figure a second time and choose a backend for the user.
    with matplotlib.style.context(["default", _STYLE]):
        size = _WIDTH / _DPI, (views[0].height + 30) / _DPI
        figure = Figure(size, _DPI * scale, layout="constrained")
        canvas, columns = FigureCanvasAgg(figure), figure.subplots(1, len(views), squeeze=False)[0]
        for view, window, axes in zip(views, windows, columns, strict=True):
            heading = f"{view.title}: {kernel}" if kernel and len(views) == 1 else view.title
            lines = [heading, *textwrap.wrap(view.caption, _TITLE_COLUMNS // len(views) - 4)]
            axes.set_title("\n".join(lines), loc="left")
            _draw(view, window, axes)
        canvas.draw()  # type: ignore[no-untyped-call]
    return np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]


def _draw(view: View, window: Window, axes: Axes) -> None:
    chart = view.chart(window)
    for mark in chart.marks:
        _draw_mark(mark, axes)
    axes.set(xscale="log" if chart.x.is_log else "linear", xlim=window.x, xlabel=chart.x.label)
    axes.set(yscale="log" if chart.y.is_log else "linear", ylim=window.y, ylabel=chart.y.label)
    if len(chart.x.label) * 6.5 > window.width + 100:
        axes.set_xlabel(textwrap.fill(chart.x.label, window.width // 5))
    axes.xaxis.get_major_locator().set_params(
        **({} if chart.x.is_log else {"nbins": window.width // 90 + 1})
    )
    for axis, drawn, rule in (
        (chart.x, axes.xaxis, axes.axvline),
        (chart.y, axes.yaxis, axes.axhline),
    ):
        _style_axis(axis, drawn, rule)
    axes.set(xlim=window.x, ylim=window.y)
    if axes.get_legend_handles_labels()[0]:
        # A fixed distance below the axes, however flat those are.
        figure: Any = axes.figure
        below = offset_copy(axes.transAxes, figure, y=-30, units="points")
        place: dict[str, Any] = {"bbox_to_anchor": (0, 0), "bbox_transform": below}
        columns = window.width // 95
        axes.legend(loc="upper left", ncols=columns, frameon=False, handlelength=1.2, **place)


def _style_axis(axis: Axis, drawn: Any, rule: Any) -> None:
    drawn.set_major_formatter("{x:.0%}" if axis.unit == "%" else "{x:,.10g}")
    drawn.set_minor_formatter("")
    if axis.ticks is not None:
        drawn.set_ticks(list(axis.ticks), list(axis.ticks.values()))
    if axis.rules is None:
        drawn.grid(color=GREY, alpha=0.18)
    for place in axis.rules or ():
        rule(place, color=GREY, alpha=0.55, linewidth=0.8)


def _draw_mark(mark: Mark, axes: Axes) -> None:
    if isinstance(mark, Image):
        if mark.label:
            _draw_image(mark, axes)
        return
    style: dict[str, Any] = {"color": mark.colour, "alpha": mark.alpha, "label": mark.label}
    if isinstance(mark, Lines):
        dash = "dashed" if mark.is_dashed else "solid"
        axes.add_collection(LineCollection(mark.lines, linewidth=1.2, linestyle=dash, **style))
    elif isinstance(mark, Boxes):
        outlines: Any = mark.corners[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        axes.add_collection(PolyCollection(outlines, linewidth=0.5 * mark.is_outlined, **style))
    elif isinstance(mark, Names):
        for (x, y), text in zip(mark.points.tolist(), mark.texts, strict=True):
            axes.text(x, y, f" {text}", size=7, va="center", clip_on=True)
    else:
        axes.scatter(*mark.points.T, zorder=3, **style)


def _draw_image(image: Image, axes: Axes) -> None:
    left, bottom, right, top = image.bounds
    # A cell is no whole number of pixels, and the nearest pixel would draw bands. So cells
    # are enlarged by a whole factor and only the rest is blended, as in figures.js.
    factors = np.maximum(np.round(np.divide(axes.bbox.size[::-1], image.values.shape)), 1)
    colours = ListedColormap(palettes.LIGHT).with_extremes(under="none", bad="none")
    norm = (LogNorm if image.is_log else Normalize)(*image.limits)
    scale = ScalarMappable(norm, colours)
    pixels = scale.to_rgba(image.values.astype(float), bytes=True)
    pixels = pixels.repeat(int(factors[0]), 0).repeat(int(factors[1]), 1)
    extent = left, right, bottom, top
    axes.imshow(pixels, aspect="auto", interpolation="bilinear", origin="lower", extent=extent)
    bar = axes.figure.colorbar(scale, ax=axes, label=image.label, aspect=32, pad=0.015)
    bar.ax.yaxis.set_major_formatter("{x:,.10g}")
    bar.minorticks_off()
    if image.is_log:
        bar.set_ticks(image.log_ticks)
