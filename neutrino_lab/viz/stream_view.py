"""A row for each stream, with its kernels, copies and memsets under the ranges around them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz import chart
from neutrino_lab.viz.chart import Axis, Boxes, Mark, Names, corners, padded
from neutrino_lab.viz.launch_facts import context_of, plain_name
from neutrino_lab.viz.spans import Spans, SpansView
from neutrino_lab.viz.view import Detail, Window
from neutrino_lab.viz.wording import microseconds, shortened

_STYLES = {
    "range": (chart.PURPLE, "range", 0.25),
    "gap": (chart.ORANGE, "held up by the profiler", 0.25),
    "kernel": (chart.GREY, "unprobed kernel", 0.65),
    "probed": (chart.BLUE, "probed kernel", 0.65),
    "copy": (chart.GREEN, "copy", 0.65),
    "memset": (chart.YELLOW, "memset", 0.65),
}
_LEVEL, _GAP, _MOST_DEPTH = 0.75, 0.4, 3
#: A gap that is cut short keeps this share of the busy time.
_CUT_GAP = 0.04
_LETTER_PIXELS, _FEWEST_LETTERS = 6.2, 4


class StreamView(SpansView):
    """`spans` are those of `stream_spans`. `indices` gives a probed launch's index by position."""

    title = "Streams"
    hint = "click a probed kernel to open it"

    def __init__(
        self, spans: pd.DataFrame, launches: list[Launch], indices: Mapping[int, int]
    ) -> None:
        spans = spans[spans["depth"] < _MOST_DEPTH]
        row, names = pd.factorize(spans["stream"])
        is_range, depth = (spans["kind"] == "range").to_numpy(), spans["depth"].to_numpy()
        above = np.zeros(len(names))
        np.maximum.at(above, row, is_range * (depth + 1) * _LEVEL)
        tops = -np.r_[0, (above + 1 + _GAP).cumsum()]
        top = tops[row] - np.where(is_range, depth * _LEVEL, above[row])
        bottom = top - np.where(is_range, 0.9 * _LEVEL, 1)
        real, shown = _shortened_gaps(spans)
        left, right = (np.interp(spans[end], real, shown) for end in ("start_us", "end_us"))
        boxes = corners(left, bottom, right, top)
        is_probed = (spans["kind"] == "kernel") & spans["position"].isin(list(indices))
        kinds = spans["kind"].mask(is_probed, "probed")

        describe = partial(_describe, spans.to_records(index=False), launches, indices)
        self._boxes, self._names = boxes, spans["name"].mask(kinds == "gap", "").to_numpy()
        self.spans = [
            Spans(
                Boxes(*style, corners=boxes[keys], is_outlined=kind not in ("range", "gap")),
                keys,
                describe,
            )
            for kind, style in _STYLES.items()
            if len(keys := np.flatnonzero(kinds == kind))
        ]
        limits = padded(boxes[:, 2].max(), boxes[:, 0].min())
        label = "µs since the run started"
        if real[-1] > shown[-1]:
            label += ", with the profiler's long gaps cut short"
        self.x = Axis("run", label, limits, "µs", True, finest=0.01)
        middles = (tops[:-1] - above - 0.5).tolist()
        ticks = dict(zip(middles, names, strict=True))
        self.y = Axis("stream", "", (tops[-1] + _GAP / 2, _GAP / 2), ticks=ticks, rules=[])
        self.height = int(min(100 - 20 * tops[-1], 420))

        totals = (spans["end_us"] - spans["start_us"]).groupby(spans["kind"]).sum()
        busy = totals.drop(["range", "gap"], errors="ignore").sum()
        self.caption = f"{counted(len(names), 'stream', 'streams')}, busy for {microseconds(busy)}"
        if "gap" in totals:
            self.caption += f". The profiler caused {microseconds(totals['gap'])} of the gaps"

    def marks(self, window: Window) -> list[Mark]:
        left, right = self._boxes[:, [0, 2]].clip(*window.x).T
        letters = ((right - left) / window.pixel / _LETTER_PIXELS).astype(int) - 1
        wide = np.flatnonzero(letters >= _FEWEST_LETTERS)
        texts = [shortened(plain_name(self._names[i]), letters[i]) for i in wide]
        points = np.column_stack([left[wide], self._boxes[wide][:, [1, 3]].mean(1)])
        return [*super().marks(window), Names(points=points, texts=texts)]


def _shortened_gaps(spans: pd.DataFrame) -> tuple[Any, Any]:
    """Times, and their places on the axis. Probing a new kernel would otherwise dwarf all else."""
    gaps = spans[spans["kind"] == "gap"].set_index("position")["start_us"]
    work = spans[~spans["kind"].isin(["gap", "range"])].sort_values("start_us")
    starts, ends = work["start_us"].to_numpy(), work["end_us"].cummax().to_numpy()
    # Only where every stream was idle.
    held_since = np.maximum(work["position"].map(gaps).fillna(np.inf), np.r_[0, ends[:-1]])
    held = np.asarray(starts - held_since).clip(0)
    kept = _CUT_GAP * (work["end_us"] - work["start_us"]).sum()
    is_long = held > 4 * kept
    starts, cuts = starts[is_long], held[is_long] - kept
    real = np.r_[0, np.column_stack([starts - held[is_long], starts]).ravel(), ends[-1]]
    return real, real - np.r_[0, np.r_[0, cuts.cumsum()].repeat(2)[1:]]


def _describe(rows: Any, launches: list[Launch], indices: Mapping[int, int], row: int) -> Detail:
    span = rows[row]
    lines = [shortened(plain_name(span["name"]), 70), microseconds(span.end_us - span.start_us)]
    if span.kind in ("range", "gap"):
        return Detail("\n".join(lines))
    context = context_of(launches[span.position])
    lines += [f"{name}: {shortened(value, 70)}" for name, value in context.items()]
    if span.position not in indices:
        return Detail("\n".join(lines))
    lines[1] += f" with probe · trace[{indices[span.position]}]"
    return Detail("\n".join(lines), {"launch": str(indices[span.position])})
