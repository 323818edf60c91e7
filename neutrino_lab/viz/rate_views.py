"""Bytes and FLOPs over time, and against the device's peaks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neutrino_lab.trace import Launch
from neutrino_lab.viz import chart
from neutrino_lab.viz.chart import Axis, Boxes, Dots, Image, Lines, Mark, corners, steps
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import FixedView
from neutrino_lab.viz.wording import number, prefixed, sample_stamp, with_caveats, with_prefix

if TYPE_CHECKING:
    import xarray as xr

#: What `throughput` can hold: its title, its map and its colour.
AMOUNTS = {
    "bytes": ("Global memory traffic", "dmat", chart.BLUE),
    "flops": ("Arithmetic", "flops", chart.PURPLE),
    "branches": ("Branches", "program_progress", chart.GREEN),
}
_ROOF_COLOURS = (chart.BLUE, chart.GREEN, chart.PURPLE, chart.ORANGE, chart.RED, chart.YELLOW)


class RateView(FixedView):
    """One amount of a launch's `throughput`."""

    height = 210

    def __init__(self, launch: Launch, throughput: xr.Dataset, amount: str) -> None:
        self.title, name, colour = AMOUNTS[amount]
        rates, edges, self.x = _over_time(launch, throughput[f"{amount}_rate"])
        scale, unit = _unit(rates)
        values = rates.to_numpy() / scale
        self.y = Axis(f"{amount}_rate", unit, (0, 1.06 * values.max(initial=0) or 1), unit)
        area = Boxes(colour, alpha=0.18, corners=corners(edges[:-1], 0, edges[1:], values))
        self.fixed = [Lines(colour, lines=[steps(edges, values)], tips=[self.title]), area]
        caption = "None"
        if values.any():
            caption = f"Mean {number(values.mean())}, peak {number(values.max())} {unit}"
            caption += ", with the probe"
            caption += ". A basic block's FLOPs count at its start" * (amount == "flops")
        self.caption = with_caveats(caption, launch, name)
        self.stamp = sample_stamp(launch)


class TensorCoreView(FixedView):
    title = "Tensor cores"
    height = 300

    def __init__(self, launch: Launch, tensor_cores: xr.Dataset) -> None:
        sms = np.arange(tensor_cores["sm"].to_numpy().max(initial=0) + 1)
        rates, edges, self.x = _over_time(launch, tensor_cores["activity"].reindex(sm=sms))
        scale, unit = _unit(rates.fillna(0))
        values = rates.where(rates > 0).to_numpy() / scale
        self.y = Axis("sm", "SM", (-0.5, len(sms) - 0.5), rules=[])
        bounds, limits = (0, -0.5, edges[-1], len(sms) - 0.5), (0, float(np.nanmax(values)))
        self.fixed = [Image("activity", f"{unit} on the SM", values, bounds, limits)]
        work = tensor_cores["flops"].to_series()
        caption = ", ".join(f"{with_prefix(n, 'FLOP')} as {name}" for name, n in work.items())
        self.caption, self.stamp = with_caveats(caption, launch, "flops"), sample_stamp(launch)


class RooflineView(FixedView):
    """A roof and a point for each row of `roofline`. Rows without a rate or a peak have none."""

    title = "Roofline"
    height = 340

    def __init__(self, launch: Launch, roofline: pd.DataFrame) -> None:
        needed = ["intensity", "flops_rate", "peak_flops_rate", "peak_bytes_rate"]
        rows = roofline[roofline["flops"] > 0].dropna(subset=needed)
        intensity, rate, peak, bandwidth = rows[needed].to_numpy(float).T / [[1], *[[1e12]] * 3]
        ridge = peak / bandwidth
        x, y = _decades(np.r_[intensity, ridge]), _decades(np.r_[rate, peak])
        self.x = Axis("intensity", "FLOP per byte of global memory", x, "FLOP/B", is_log=True)
        self.y = Axis("flops_rate", "TFLOP/s", y, "TFLOP/s", is_log=True)
        marks: list[Mark] = []
        pipes, levels = pd.factorize(rows["arithmetic"])[0], pd.factorize(rows["level"])[0]
        for i, row in enumerate(rows.itertuples()):
            colour, is_outer = (
                _ROOF_COLOURS[pipes[i] % len(_ROOF_COLOURS)],
                levels[i] == levels.max(),
            )
            roof = np.array([(x[0], x[0] * bandwidth[i]), (ridge[i], peak[i]), (x[1], peak[i])])
            tip = f"{row.arithmetic} against {row.level}"
            marks.append(Lines(colour, tips=[tip], lines=[roof], is_dashed=not is_outer))
            # Each level has its own bytes, so a roof can be read only against its own point.
            tip += f"\n{row.share_of_roof:.0%} of the {row.bound} roof"
            label, alpha = (str(row.arithmetic), 1) if is_outer else ("", 0.4)
            point = np.array([(intensity[i], rate[i])])
            marks.append(Dots(colour, label, alpha, tips=[tip], points=point))
        self.fixed, self.is_empty = marks or [Lines(lines=[])], not marks
        self.caption, self.stamp = "No arithmetic with a known rate and peak", sample_stamp(launch)
        if marks:
            lead = rows[levels == levels.max()].iloc[0]
            self.caption = (
                f"{lead['arithmetic']} reaches {lead['share_of_roof']:.0%} of the {lead['bound']} "
                f"roof. Solid: {lead['level']}. Dashed and pale: {rows['level'].iloc[0]}"
            )
            if any("probed kernel's time" in note for note in roofline.attrs["notes"]):
                self.caption += ". The time includes the probe"


def _over_time(launch: Launch, rates: xr.DataArray) -> tuple[xr.DataArray, np.ndarray, Axis]:
    """Also the edges of the bins, in the axis's unit."""
    clock, times = TimeAxis(launch, "timer"), rates["time"].to_numpy()
    edges = np.arange(len(times) + 1) * (times[1] if len(times) > 1 else 1)
    return rates, edges / clock.ticks_per_unit, clock.axis(edges[-1])


def _unit(rates: xr.DataArray) -> tuple[float, str]:
    return prefixed(float(rates.to_numpy().max(initial=0)), rates.units.replace("bytes", "B"))


def _decades(values: np.ndarray) -> tuple[float, float]:
    powers = np.log10(values) if len(values) else np.zeros(1)
    return 10 ** float(np.floor(powers.min() - 0.3)), 10 ** float(np.ceil(powers.max() + 0.2))
