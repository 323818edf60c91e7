"""Real addresses along a folded axis."""

from typing import Any

import numpy as np
from bokeh.models import CustomJSHover, CustomJSTickFormatter

from neutrino_lab.analysis import AddressAxis
from neutrino_lab.viz.view import RULE_COLOUR

_MAX_TICKS = 14
_MAX_FOLD_LINES = 24

# AddressAxis.addresses, for the browser. BigInt, as a float would round a 64-bit address.
_ADDRESS_OF_ROW = """
const region = Math.max(first_rows.findLastIndex((first) => first <= row), 0);
const page = BigInt(first_pages[region]) + BigInt(Math.floor(row) - first_rows[region]);
return "0x" + (page * BigInt(page_bytes)).toString(16);
"""


def tick_rows(axis: AddressAxis, low: float, high: float) -> list[int]:
    """Rows to label in a window: the starts of regions, then round addresses, none too close."""
    step = 1 << int((high - low) / _MAX_TICKS * 1.4).bit_length()
    ends = np.r_[axis.first_rows[1:], axis.row_count]
    starts: list[int] = []
    round_rows: list[int] = []
    for region in np.argsort(axis.first_rows - ends, kind="stable"):
        first, page = int(axis.first_rows[region]), int(axis.first_pages[region])
        visible = max(first, int(low))
        starts.append(first)
        aligned = visible + (first - page - visible) % step
        round_rows += range(aligned, min(int(ends[region]), int(high) + 1), step)
    rows: list[int] = []
    for row in starts + round_rows:
        if low <= row <= high and all(abs(row - r) * _MAX_TICKS >= high - low for r in rows):
            rows.append(row)
    return sorted(rows)


def fold_rows(axis: AddressAxis) -> list[int]:
    """Where to draw a line for memory that is left out, unless lines would cover the picture."""
    folds: list[int] = axis.first_rows[1:].tolist()
    return folds if len(folds) <= _MAX_FOLD_LINES else []


def label_addresses(axis: AddressAxis, window: tuple[float, float], plot: Any, image: Any) -> None:
    """A HoloViews hook that puts addresses on the y axis and in the tooltip."""
    figure = plot.state
    figure.yaxis[0].ticker = tick_rows(axis, *window)
    figure.ygrid[0].update(ticker=fold_rows(axis), level="annotation", grid_line_color=RULE_COLOUR)
    if isinstance(figure.yaxis[0].formatter, CustomJSTickFormatter):
        return
    args = {
        "first_rows": axis.first_rows.tolist(),
        "first_pages": [str(page) for page in axis.first_pages],
        "page_bytes": axis.page_bytes,
    }
    figure.yaxis[0].update(
        formatter=CustomJSTickFormatter(args=args, code="const row = tick;" + _ADDRESS_OF_ROW),
        major_label_text_font="monospace",
    )
    figure.hover.formatters = {
        "$y": CustomJSHover(args=args, code="const row = value;" + _ADDRESS_OF_ROW)
    }
