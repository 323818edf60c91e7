"""Any field of an array or a ring: its distribution, and its map over blocks and warps."""

from itertools import pairwise

import numpy as np

from neutrino_lab.analysis.field_spread import FieldSpread
from neutrino_lab.probes.schema import Field
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import unit_attributes
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.chart import Axis, Image, Mark
from neutrino_lab.viz.histogram_view import bars
from neutrino_lab.viz.places import block_name
from neutrino_lab.viz.raster import Cells
from neutrino_lab.viz.view import Detail, FixedView, View, Window
from neutrino_lab.viz.wording import number, sample_stamp, with_caveats

_FEWEST_BINS = 8


class DistributionView(FixedView):
    height = 220

    def __init__(self, launch: Launch, name: str, field: Field, spread: FieldSpread) -> None:
        edges, counts, is_whole = spread.edges, spread.histogram, not field.type.is_float
        tips = []
        for (low, high), count in zip(pairwise(edges.tolist()), counts.tolist(), strict=True):
            ends = dict.fromkeys(
                map(number, (int(low), int(high) - 1) if is_whole else (low, high))
            )
            tips.append(f"{' to '.join(ends)}\n{counted(count, 'value', 'values')}")
        # A whole number lies under the middle of its bar.
        edges = edges - 0.5 * is_whole
        margin = (edges[1] - edges[0]) * max((_FEWEST_BINS - len(counts)) / 2, 0.5)
        margin = max(margin, 1e-9 * abs(edges[0]))
        self.x = Axis(field.name, _label(launch, field), (edges[0] - margin, edges[-1] + margin))
        self.y = Axis("values", "Values", (0, 1.08 * counts.max(initial=1)))
        self.fixed = [bars(edges, counts, tips)]
        caption = counted(int(counts.sum()), "value", "values")
        if counts.any():
            caption += f" from {number(spread.least)} to {number(spread.greatest)}"
            caption += f", with a mean of {number(spread.sums.sum() / counts.sum())}"
        if spread.not_finite:
            caption += f". Not drawn: {spread.not_finite:,} that are NaN or infinite"
        self.title, self.stamp = f"Distribution of {field.name}", sample_stamp(launch)
        self.caption = with_caveats(caption, launch, name)


class GridView(View):
    is_dynamic = has_details = True

    def __init__(self, launch: Launch, name: str, field: Field, spread: FieldSpread) -> None:
        self._launch, self._spread, self._label = launch, spread, f"Mean {_label(launch, field)}"
        blocks, warps = spread.counts.shape
        limits = (-0.5, blocks * launch.sample - 0.5)
        self.x = Axis("grid", "Block, by linear index", limits, finest=1, rules=[])
        ticks = {float(warp): str(warp) for warp in range(0, warps, warps // 9 + 1)}
        self.y = Axis("warp", "Warp", (-0.5, warps - 0.5), ticks=ticks, rules=[])
        self.height = int(np.clip(110 + 14 * warps, 220, 340))
        self.title, self.stamp = f"{field.name} over the grid", sample_stamp(launch)
        self.caption = with_caveats("The mean of each warp's values", launch, name)

    def marks(self, window: Window) -> list[Mark]:
        spread, sample = self._spread, self._launch.sample
        low, high = ((x + 0.5) / sample for x in window.x)
        span = Cells.covering(max(low, 0), min(high, len(spread.counts)), window.width).span
        span = span[: max(-((span.start - len(spread.counts)) // span.step), 0)] or range(1)
        sums, counts = (
            np.add.reduceat(each[: span[-1] + span.step], span)
            for each in (spread.sums, spread.counts)
        )
        means = (sums / np.where(counts, counts, np.nan)).T
        least, most = (extreme(means) if counts.any() else 0 for extreme in (np.nanmin, np.nanmax))
        limits = (least, most) if least < most else (most - (abs(most) or 1), most)
        left, right = (x * sample - 0.5 for x in (span.start, span[-1] + span.step))
        return [Image("mean", self._label, means, (left, -0.5, right, len(means) - 0.5), limits)]

    def detail(self, x: float, y: float) -> Detail | None:
        spread, cell = self._spread, (int((x + 0.5) // self._launch.sample), round(y))
        is_inside = all(0 <= at < size for at, size in zip(cell, spread.counts.shape, strict=True))
        if not is_inside or not (count := int(spread.counts[cell])):
            return None
        block = block_name(self._launch, int(self._launch.recorded_blocks[cell[0]]))
        mean = f"{self._label}: {number(spread.sums[cell] / count)}"
        return Detail(f"{mean}\n{block} · warp {cell[1]} · {counted(count, 'value', 'values')}")


def _label(launch: Launch, field: Field) -> str:
    units = unit_attributes(field.unit, launch).get("units")
    return f"{field.name}, {units}" if units and units.lower() not in field.name else field.name
