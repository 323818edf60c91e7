"""A view as an ordinary HoloViews object."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh  # (registers the backend, as hv.extension would)
import numpy as np
from bokeh.models import FixedTicker, WheelZoomTool

from neutrino_lab.viz import palettes
from neutrino_lab.viz.bokeh_figure import style_axes, style_colour_bar
from neutrino_lab.viz.chart import Axis, Boxes, Chart, Image, Interval, Lines, Mark, Names
from neutrino_lab.viz.view import View, Window


def holoviews_plot(views: Sequence[View]) -> Any:
    """A dynamic view makes a `DynamicMap`, several marks an `Overlay`, and views a `Layout`."""
    plots = [
        hv.DynamicMap(partial(_frame, view), streams=[hv.streams.RangeXY(), hv.streams.PlotSize()])
        if view.is_dynamic
        else _frame(view)
        for view in views
    ]
    if len(plots) == 1:
        return plots[0]
    return hv.Layout(plots).cols(1)


def current_window(view: View, plot: Any) -> Window:
    streams = plot.streams if isinstance(plot, hv.DynamicMap) else ()
    zoom: Any = next((s.contents for s in streams if isinstance(s, hv.streams.RangeXY)), {})
    return _window(view, **zoom)


def _window(
    view: View, x_range: Interval | None = None, y_range: Interval | None = None, **size: Any
) -> Window:
    whole = view.whole()
    width, height = size.get("width") or whole.width, size.get("height") or whole.height
    return Window(x_range or whole.x, y_range or whole.y, width, height)


def _frame(view: View, **streams: Any) -> Any:
    return _plot(view.chart(_window(view, **streams)), view.height, view.stamp)


def _plot(chart: Chart, height: int, title: str) -> Any:
    kdims = [hv.Dimension(axis.name, label=axis.label) for axis in (chart.x, chart.y)]
    # A bare wheel has to scroll the notebook.
    tools = ["box_zoom", "pan", WheelZoomTool(modifiers={"ctrl": True}), "reset", "save"]
    common = {"backend": "bokeh", "default_tools": tools}
    elements = [_element(mark, kdims).opts(**common) for mark in chart.marks]
    plot = elements[0] if len(elements) == 1 else hv.Overlay(elements)
    legend = {} if len(elements) == 1 else {"legend_position": "bottom"}
    ticks = chart.image.log_ticks if chart.image and chart.image.is_log else None
    return plot.opts(
        title=title,
        responsive=True,
        height=height,
        toolbar="above",
        xlim=chart.x.limits,
        ylim=chart.y.limits,
        show_grid=chart.image is None,
        logx=chart.x.is_log,
        logy=chart.y.is_log,
        fontsize={"title": "11px"},
        # HoloViews keeps options for good, so they must not refer to the launch.
        hooks=[partial(_style, chart.x, chart.y, ticks)],
        active_tools=["box_zoom"],
        **common,
        **legend,
    )


def _element(mark: Mark, kdims: list[Any]) -> Any:
    if isinstance(mark, Image):
        value = hv.Dimension(mark.name, label=mark.label or mark.name)
        image = hv.Image(mark.values[::-1].astype(float), kdims, [value], bounds=mark.bounds)
        return image.opts(
            clim=mark.limits,
            cmap=palettes.LIGHT,
            colorbar=True,
            tools=["hover"],
            cnorm="log" if mark.is_log else "linear",
            clipping_colors={"min": "transparent"},
            colorbar_opts={"width": 10},
            backend="bokeh",
        )
    if isinstance(mark, Names):
        names = hv.Labels((*mark.points.T, np.array(mark.texts, object)), kdims, "name")
        return names.opts(text_align="left", text_font_size="10px", backend="bokeh")
    style = {"color": mark.colour, "alpha": mark.alpha, "backend": "bokeh"}
    if isinstance(mark, Lines):
        style["line_dash"] = "dashed" if mark.is_dashed else "solid"
        if len(mark.lines) == 1:
            return hv.Curve(mark.lines[0], *kdims, label=mark.label).opts(**style)
        return hv.Path(list(mark.lines), kdims, label=mark.label).opts(**style)
    table = mark.corners if isinstance(mark, Boxes) else mark.points
    data = (*table.T, np.array(mark.tips or [""] * len(table), object))
    style |= {"hover_tooltips": [("", "@about")], "show_legend": bool(mark.label)}
    if isinstance(mark, Boxes):
        style["line_color"] = mark.colour if mark.is_outlined else None
        boxes = hv.Rectangles(data, [*kdims, "right", "top"], "about", label=mark.label)
        return boxes.opts(**style)
    return hv.Points(data, kdims, "about", label=mark.label).opts(size=10, **style)


def _style(x: Axis, y: Axis, colour_ticks: list[int] | None, plot: Any, element: Any) -> None:
    style_axes(plot.state, x, y)
    if bar := plot.handles.get("colorbar"):
        style_colour_bar(bar)
        bar.title = element.vdims[0].label
        if colour_ticks:
            bar.ticker = FixedTicker(ticks=colour_ticks)
