"""The pictures of one page in a Bokeh document, whose changes go to the browser as patches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bokeh.core.json_encoder import serialize_json
from bokeh.document import Document
from bokeh.document.events import DocumentChangedEvent, DocumentPatchedEvent
from bokeh.models import Range1d
from bokeh.protocol import Protocol

from neutrino_lab.viz.bokeh_figure import BokehFigure
from neutrino_lab.viz.chart import Axis, Interval
from neutrino_lab.viz.view import View, Window

_LEFT_BORDER, _NAMED_LEFT_BORDER, _RIGHT_BORDER = 68, 112, 84


class Sheet:
    """Shared axes open on their `zooms`."""

    def __init__(
        self,
        views: Sequence[View],
        widths: Sequence[int],
        zooms: Mapping[str, Interval],
    ) -> None:
        self.views = views
        self.first_windows: list[Window] = []
        self._document = Document()
        self._figures: list[BokehFigure] = []
        axes = [axis for view in views for axis in (view.x, view.y)]
        shared = {a.name: _range([b for b in axes if b.name == a.name], zooms) for a in axes}
        charts = []
        for view, width in zip(views, widths, strict=True):
            x, y = (shared[a.name] if a.is_shared else _range([a], {}) for a in (view.x, view.y))
            window = replace(view.whole(width), x=(x.start, x.end), y=(y.start, y.end))
            self.first_windows.append(window)
            charts.append(chart := view.chart(window))
            self._figures.append(BokehFigure(chart, view.height, (x, y), view.stamp))
        for chart, figure in zip(charts, self._figures, strict=True):
            # Pictures on one time base line up, so that they can be read from top to bottom.
            alike = [
                c for c in charts if c is chart or (c.x.is_shared and c.x.name == chart.x.name)
            ]
            has_names = any(len(text) > 8 for c in alike for text in (c.y.ticks or {}).values())
            figure.model.min_border_left = _NAMED_LEFT_BORDER if has_names else _LEFT_BORDER
            figure.model.min_border_right = _RIGHT_BORDER if any(c.image for c in alike) else 24
            self._document.add_root(figure.model)
        self._changes: list[DocumentPatchedEvent] = []
        self._document.on_change(self._record)

    def description(self) -> dict[str, Any]:
        """What figures.js needs to draw it."""
        document = self._document.to_json(deferred=False)
        # These define the models of whatever else is imported, which our BokehJS lacks.
        document.pop("defs", None)
        figures = [
            {"id": figure.model.id, "has_details": view.has_details}
            for view, figure in zip(self.views, self._figures, strict=True)
        ]
        return {"document": serialize_json(document), "figures": figures}

    def index_of(self, figure_id: str) -> int | None:
        return next((i for i, each in enumerate(self._figures) if each.model.id == figure_id), None)

    def move(self, index: int, window: Window) -> tuple[dict[str, Any], list[bytes]]:
        if self.views[index].is_dynamic:
            self._figures[index].update(self.views[index].chart(window))
        changes, self._changes = self._changes, []
        if not changes:
            return {}, []
        patch = Protocol().create("PATCH-DOC", changes)
        ids = [buffer.id for buffer in patch.buffers]
        buffers = [buffer.to_bytes() for buffer in patch.buffers]
        return {"patch": patch.content_json, "buffer_ids": ids}, buffers

    def close(self) -> None:
        """Bokeh's models refer to each other, and would keep the views until a collection."""
        self._document.remove_on_change(self._record)
        self.views, self._figures = (), []

    def _record(self, change: DocumentChangedEvent) -> None:
        if isinstance(change, DocumentPatchedEvent):
            self._changes.append(change)


def _range(axes: Sequence[Axis], zooms: Mapping[str, Interval]) -> Any:
    low, high = min(axis.limits[0] for axis in axes), max(axis.limits[1] for axis in axes)
    start, end = zooms.get(axes[0].name, (low, high))
    if not max(start, low) < min(end, high):
        start, end = low, high
    span = Range1d(start=max(start, low), end=min(end, high), reset_start=low, reset_end=high)
    span.update(bounds=(low, high), min_interval=axes[0].finest)
    return span
