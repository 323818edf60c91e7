"""Two launches on shared axes, and what differs between them."""

from dataclasses import replace

import pandas as pd

from neutrino_lab import analysis
from neutrino_lab.trace import Launch
from neutrino_lab.viz.chart import Axis, Chart, Image, Interval
from neutrino_lab.viz.launch_facts import shape
from neutrino_lab.viz.table import Row, Table
from neutrino_lab.viz.view import Detail, View, Window
from neutrino_lab.viz.wording import number, shortened

_NAMES = {"duration_us": "time with probe, µs", "duration_steps": "steps with probe"}


class Side(View):
    """A view with the axes and the colours that suit both it and its twin."""

    def __init__(self, name: str, view: View, twin: View) -> None:
        self._view, self._twin = view, twin
        self.title, self.caption, self.stamp = f"{name}: {view.title}", view.caption, view.stamp
        self.is_dynamic, self.has_details = view.is_dynamic, view.has_details
        self.height = min(max(view.height, twin.height), 380)
        self.x = _shared(view.x, twin.x, f"{view.title} by {view.x.name}")
        self.y = _shared(view.y, twin.y, view.title)

    def chart(self, window: Window) -> Chart:
        mine, theirs = self._view.chart(window), self._twin.chart(window).image
        marks = [
            replace(mark, limits=_union(mark.limits, theirs.limits))
            if isinstance(mark, Image) and theirs
            else replace(mark, picks=())
            if not isinstance(mark, Image)
            else mark
            for mark in mine.marks
        ]
        # Half the width has no room for how the timer was derived.
        x = replace(self.x, label=self.x.label.partition(" (derived")[0], ticks=mine.x.ticks)
        return Chart(
            x,
            replace(
                self.y,
                label="" if self.has_details else self.y.label,
                ticks=mine.y.ticks,
                rules=mine.y.rules,
            ),
            marks,
        )

    def detail(self, x: float, y: float) -> Detail | None:
        detail = self._view.detail(x, y)
        return detail and Detail(detail.text)


def side_by_side(before: View, after: View) -> tuple[View, View]:
    return Side("Baseline", before, after), Side("This launch", after, before)


def changes_table(before: Launch, after: Launch) -> Table:
    frame, rows = analysis.compare(before, after, everything=True), []
    for name in frame.columns.drop(["run", "speedup", "launches"], errors="ignore"):
        old, new = frame[name].tolist()
        if name in _NAMES or _shown(old) != _shown(new):
            are_amounts = isinstance(old, int | float) and isinstance(new, int | float) and old > 0
            change = f"{new / old - 1:+.1%}".replace("-", "−") if are_amounts else ""
            label = _NAMES.get(
                name, name if name in dict(_settings(after)) else name.replace("_", " ")
            )
            rows.append(Row(label, [_shown(old), _shown(new), change]))
    caption = "Only what differs"
    # The CPU executor's steps say nothing about speed.
    if "duration_us" in frame and pd.notna(speedup := frame["speedup"].iloc[1]):
        caption = f"{speedup:.2f}× the baseline's speed, with the probes"
    caption = " ".join([f"{caption}.", *frame.attrs["notes"]])
    return Table("Changes", caption, ["", "baseline", "this launch", "change"], rows)


def _settings(launch: Launch) -> tuple[tuple[str, str], ...]:
    return launch.info.variant.settings if launch.info.variant else ()


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return shape(value)
    if isinstance(value, int | float):
        return number(value)
    return "–" if value is None or value is pd.NA else shortened(str(value), 40)


def _shared(axis: Axis, twin: Axis, name: str) -> Axis:
    return replace(axis, name=name, limits=_union(axis.limits, twin.limits), is_shared=True)


def _union(first: Interval, second: Interval) -> Interval:
    return min(first[0], second[0]), max(first[1], second[1])
