"""A chart as a Bokeh figure, which later charts of the same view can update."""

import json
from typing import Any

import bokeh.models
import bokeh.plotting
import numpy as np

from neutrino_lab.viz import palettes
from neutrino_lab.viz.chart import GREY, Axis, Boxes, Chart, Image, Lines, Mark, Names

# Bokeh's type stubs lack several of its models and options.
models: Any = bokeh.models
_figure: Any = bokeh.plotting.figure

NUMBERS = "0,0.[000]"
_CLEAR = "#00000000"
_TEXT = {"text_font": "system-ui, sans-serif", "text_font_style": "normal"}
# Without a width of its own, a toolbar that was once hidden folds its tools into a menu.
_TOOLBAR_CSS = """
:host { min-width: 160px; justify-content: end; opacity: var(--neutrino-tools); }
.bk-divider { display: none; }"""
# Not major_label_overrides, which would typeset a name that has dollar signs.
_NAMED_TICK = "return labels[ticks_at.indexOf(tick)] ?? ''"


class BokehFigure:
    def __init__(self, chart: Chart, height: int, ranges: tuple[Any, Any], stamp: str) -> None:
        # A bare wheel has to scroll the notebook.
        box, wheel = models.BoxZoomTool(), models.WheelZoomTool(modifiers={"ctrl": True})
        tools = [box, models.PanTool(), wheel, models.ResetTool(), models.SaveTool()]
        kinds = ["log" if axis.is_log else "linear" for axis in (chart.x, chart.y)]
        self.model = _figure(
            x_range=ranges[0],
            y_range=ranges[1],
            title=stamp or None,
            x_axis_type=kinds[0],
            y_axis_type=kinds[1],
            tools=tools,
            height=height,
            sizing_mode="stretch_width",
            toolbar_location="above",
            # Bokeh can leave a stray line at its left edge.
            stylesheets=[":host { clip-path: inset(0 0 0 2px); }"],
            tags=[{"x": chart.x.unit, "y": chart.y.unit}],
        )
        self.model.toolbar.update(
            logo=None, active_drag=box, active_scroll=wheel, stylesheets=[_TOOLBAR_CSS]
        )
        if stamp:
            self.model.title.update(text_font_size="11px", **_TEXT)
        self._bar: Any = None
        self._chart = chart
        self._sources = [self._add(mark) for mark in chart.marks]
        self._add_legend()
        style_axes(self.model, chart.x, chart.y)

    def update(self, chart: Chart) -> None:
        old, self._chart = self._chart, chart
        for source, mark, before in zip(self._sources, chart.marks, old.marks, strict=True):
            is_same_image = isinstance(mark, Image) and mark.values is getattr(before, "values", 0)
            if not is_same_image:
                source.data = _columns(mark)
            if isinstance(mark, Image):
                self._colour(mark)
        if (chart.x, chart.y) != (old.x, old.y):
            style_axes(self.model, chart.x, chart.y)

    def _add(self, mark: Mark) -> Any:
        source, plot = models.ColumnDataSource(_columns(mark)), self.model
        if isinstance(mark, Image):
            kind = models.LogColorMapper if mark.is_log else models.LinearColorMapper
            mapper = kind(palette=palettes.LIGHT, low_color=_CLEAR, nan_color=_CLEAR)
            plot.image("image", "x", "y", "dw", "dh", source=source, color_mapper=mapper)
            self._bar = models.ColorBar(color_mapper=mapper, width=10, padding=0, margin=8)
            if mark.is_log:
                # It stays, as a new model makes Bokeh walk through the whole document.
                self._bar.ticker = models.FixedTicker()
            style_colour_bar(self._bar)
            plot.add_layout(self._bar, "right")
            self._colour(mark)
            return source
        style = {"source": source, "color": mark.colour, "alpha": mark.alpha, "name": mark.label}
        if isinstance(mark, Lines):
            dash = "dashed" if mark.is_dashed else "solid"
            plot.multi_line("xs", "ys", line_width=1.6, line_dash=dash, **style)
        elif isinstance(mark, Boxes):
            outline = 0.8 if mark.is_outlined else 0
            plot.quad("left", "right", "top", "bottom", line_width=outline, **style)
        elif isinstance(mark, Names):
            font = {"text_font": {"value": _TEXT["text_font"]}, "text_font_size": "10px"}
            plot.text("x", "y", "text", source=source, x_offset=3, text_baseline="middle", **font)
        else:
            plot.scatter("x", "y", size=10, **style)
        return source

    def _colour(self, image: Image) -> None:
        self._bar.color_mapper.update(low=image.limits[0], high=image.limits[1])
        self._bar.update(title=image.label, visible=bool(image.label))
        if image.is_log:
            self._bar.ticker.ticks = image.log_ticks

    def _add_legend(self) -> None:
        named = [each for each in self.model.renderers if each.name]
        if named:
            items = [models.LegendItem(label={"value": r.name}, renderers=[r]) for r in named]
            legend = models.Legend(items=items, orientation="horizontal", location="left")
            legend.update(border_line_color=None, margin=0, padding=3, spacing=12)
            legend.update(glyph_width=12, glyph_height=12, label_height=14)
            legend.update(label_text_font_size="11px", **_prefixed("label"))
            self.model.add_layout(legend, "below")


def style_axes(plot: Any, x: Axis, y: Axis) -> None:
    for axis, model, grid in ((x, plot.xaxis[0], plot.xgrid[0]), (y, plot.yaxis[0], plot.ygrid[0])):
        model.update(axis_label=axis.label, minor_tick_line_color=None, major_tick_in=0)
        model.update(axis_label_text_font_size="12px", major_label_text_font_size="11px")
        model.update(**_prefixed("axis_label"), **_prefixed("major_label"))
        grid.update(grid_line_color=GREY, grid_line_alpha=0.18)
        if axis.ticks is not None:
            model.ticker = models.FixedTicker(ticks=list(axis.ticks))
            arguments = {"ticks_at": list(axis.ticks), "labels": list(axis.ticks.values())}
            model.formatter = models.CustomJSTickFormatter(args=arguments, code=_NAMED_TICK)
        elif not isinstance(model.formatter, models.NumeralTickFormatter):
            pattern = f"{NUMBERS}%" if axis.unit == "%" else NUMBERS
            model.formatter = models.NumeralTickFormatter(format=pattern)
            model.ticker.update(min_interval=axis.finest or 0, desired_num_ticks=5)
        if axis.rules is not None:
            grid.update(ticker=list(axis.rules), level="annotation", grid_line_alpha=0.55)


def style_colour_bar(bar: Any) -> None:
    bar.update(title_standoff=6, title_text_font_size="12px", **_prefixed("title"))
    bar.update(major_tick_line_color=None, label_standoff=4, **_prefixed("major_label"))
    bar.formatter = models.NumeralTickFormatter(format=NUMBERS)


def _prefixed(part: str) -> dict[str, str]:
    return {f"{part}_{name}": value for name, value in _TEXT.items()}


def _columns(mark: Mark) -> dict[str, Any]:
    if isinstance(mark, Image):
        left, bottom, right, top = mark.bounds
        values = mark.values
        if values.dtype.kind == "i":
            highest = int(values.max(initial=0))
            values = values.astype(np.min_scalar_type(highest) if highest < 1 << 32 else float)
        place = {"x": [left], "y": [bottom], "dw": [right - left], "dh": [top - bottom]}
        return {"image": [np.ascontiguousarray(values)], **place}
    if isinstance(mark, Lines):
        columns: dict[str, Any] = {
            name: [np.array(line[:, index], float) for line in mark.lines]
            for index, name in enumerate(("xs", "ys"))
        }
    else:
        is_box = isinstance(mark, Boxes)
        names = ("left", "bottom", "right", "top") if is_box else ("x", "y")
        table = mark.corners if isinstance(mark, Boxes) else mark.points
        columns = dict(zip(names, np.array(table.T, float, order="C"), strict=True))
    extras = {"tip": list(mark.tips), "pick": [json.dumps(dict(pick)) for pick in mark.picks]}
    columns |= {"text": list(mark.texts)} if isinstance(mark, Names) else {}
    return columns | {name: values for name, values in extras.items() if values}
