"""The block schedule: how long blocks took, and where and when they ran."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neutrino_lab.analysis.residency import resident_blocks
from neutrino_lab.analysis.schedule import Schedule
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import sm_clock
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.chart import BLUE, ORANGE, Axis, Boxes, Image, Lines, Mark, corners, steps
from neutrino_lab.viz.places import block_name
from neutrino_lab.viz.spans import Spans, stack
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import Detail, FixedView, View, Window
from neutrino_lab.viz.wording import sample_stamp, with_caveats

_STEPS_PER_AXIS = 2000
_TAIL_SHARE = 0.9
_MOST_BOXES, _LEAST_BOX_PIXELS = 4000, 1.2
_NO_BOXES = np.empty((0, 4))


class CdfView(FixedView):
    title = "Block times"
    height = 250

    def __init__(self, launch: Launch, schedule: Schedule) -> None:
        times, clock = np.sort(schedule.cycles), sm_clock(launch.route)
        label, limits = f"Block time on the {clock.label}", (0, 1.03 * times.max(initial=1))
        self.x = Axis("block_cycles", label, limits, clock.unit)
        self.y = Axis("share", "Blocks at most this long", (0, 1.04), "%")
        self.fixed = [Lines(lines=[steps(*_corners(times))], tips=["Blocks"])]

        caption = counted(len(times), "block", "blocks")
        if len(times):
            median, knee = times[(len(times) - 1) // 2], times[int((len(times) - 1) * _TAIL_SHARE)]
            caption += (
                f": fastest {times[0]:,}, median {median:,}, slowest {times[-1]:,} {clock.unit}"
            )
            if times[-1] > knee:
                label = (
                    f"tail: the slowest tenth, up to {times[-1] / max(median, 1):.2f}× the median"
                )
                self.fixed.append(
                    Boxes(
                        ORANGE,
                        label,
                        0.22,
                        corners=corners(knee, 0, times[-1], 1.04),
                        is_outlined=True,
                    )
                )
        self.caption, self.stamp = (
            with_caveats(caption, launch, "block_sched"),
            sample_stamp(launch),
        )
        if missing := len(launch.recorded_blocks) - len(times):
            self.caption += f". No time for {counted(missing, 'block', 'blocks')}"


class SmView(View):
    """Each block as a box, or while there are too many to tell apart, their number as colour."""

    title = "Blocks on each SM"
    is_dynamic = has_details = True

    def __init__(self, launch: Launch, schedule: Schedule) -> None:
        clock, self._launch = TimeAxis(launch, "timer"), launch
        times = {"start": schedule.start_time, "end": schedule.end_time}
        blocks = pd.DataFrame({"sm": schedule.block_sm, **times, "cycles": schedule.cycles})
        self.x = clock.axis(blocks["end"].to_numpy().max(initial=1))
        blocks[["start", "end"]] = blocks[["start", "end"]] / clock.ticks_per_unit
        self._blocks = blocks.assign(grid=schedule.grid)
        self._sms = int(blocks["sm"].to_numpy().max(initial=0)) + 1
        self._slots = int(max(schedule.slots, default=resident_blocks(launch)))
        self.y = Axis("sm", "SM", (-0.5, self._sms - 0.5), finest=1, rules=[])
        self.height = int(np.clip(110 + 14 * self._sms, 200, 440))
        tab = next(
            (t for m, t in (("warp_timeline", "Warps"), ("dmat", "Memory")) if m in launch), ""
        )
        self.hint = tab and f"click a block for its {tab.lower()}"
        self._describe = partial(_describe, launch, self._blocks, clock.unit, tab)

        caption, self._tail = f"{schedule.waves:.2f} waves", _NO_BOXES
        if schedule.tail_effect is not None:
            ends = np.sort(blocks["end"])[-int(schedule.slots.sum()) :]
            self._tail = corners(ends[0], -1, ends[-1], self._sms)
            caption += f". Tail effect {schedule.tail_effect:.1%}"
            caption += f". Scheduling takes {schedule.scheduling_share:.1%} of the cycles"
        self.caption, self.stamp = (
            with_caveats(caption, launch, "block_sched"),
            sample_stamp(launch),
        )

    def marks(self, window: Window) -> list[Mark]:
        (left, right), (low, high), blocks = window.x, window.y, self._blocks
        is_seen = (blocks["end"] >= left) & (blocks["start"] <= right)
        blocks = blocks[is_seen & blocks["sm"].between(low - 0.5, high + 0.5)]
        has_room = (high - low) * self._slots * _LEAST_BOX_PIXELS <= window.height
        has_boxes = has_room and len(blocks) <= _MOST_BOXES
        image = self._residents(blocks, window)
        boxes = Boxes(BLUE, corners=_NO_BOXES)
        if has_boxes:
            image = replace(image, label="", values=np.full((1, 1), -1.0))
            level = blocks.groupby("sm")["start"].transform(
                lambda starts: stack(starts, blocks["end"][starts.index], self._slots)
            )
            bottom = blocks["sm"] - 0.45 + 0.9 * level / self._slots
            placed = corners(blocks["start"], bottom, blocks["end"], bottom + 0.8 / self._slots)
            spans = Spans(replace(boxes, corners=placed), blocks.index.to_numpy(), self._describe)
            boxes = spans.within(window)
        label = "tail: SMs run out of blocks" * len(self._tail)
        return [image, boxes, Boxes(ORANGE, label, 0.16, corners=self._tail)]

    def detail(self, x: float, y: float) -> Detail | None:
        blocks = self._blocks
        here = blocks.index[
            (blocks["sm"] == round(y)) & (blocks["start"] <= x) & (x <= blocks["end"])
        ]
        if not len(here):
            return None
        first = self._describe(here[0])
        others = f"\nOne of {len(here)} resident blocks" * (len(here) > 1)
        return replace(first, text=first.text + others)

    def _residents(self, blocks: pd.DataFrame, window: Window) -> Image:
        """The mean number of blocks in each cell, as the integral of starts less that of ends."""
        (left, right), columns = window.x, max(window.width // 2, 1)
        changes, sm = np.zeros((self._sms, columns + 2)), blocks["sm"].to_numpy()
        for name, sign in (("start", 1), ("end", -1)):
            place = ((blocks[name].to_numpy() - left) / (right - left) * columns).clip(0, columns)
            part, cell = np.modf(place)
            np.add.at(changes, (sm, cell.astype(int)), sign * (1 - part))
            np.add.at(changes, (sm, cell.astype(int) + 1), sign * part)
        means = changes.cumsum(1)[:, :columns].astype(np.float32)
        means[means < 1e-4] = np.nan
        bounds = left, -0.5, right, self._sms - 0.5
        return Image("blocks", "Resident blocks", means, bounds, (0, self._slots))


def _describe(launch: Launch, blocks: pd.DataFrame, unit: str, tab: str, row: int) -> Detail:
    sm, start, end, cycles, block = (blocks[name].array[row] for name in blocks.columns)
    text = f"{block_name(launch, block).capitalize()} on SM {sm}\n"
    text += f"{cycles:,} {sm_clock(launch.route).unit}\nfrom {start:,.6g} to {end:,.6g} {unit}"
    key = "timeline_block" if tab == "Warps" else "block"
    return Detail(text, {"tab": tab, key: str(block)} if tab else None)


def _corners(times: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Exact points of the curve, from a share of 0. A long curve is thinned along both axes."""
    if not len(times):
        return times, np.empty(0)
    by_share = times[np.linspace(0, len(times) - 1, _STEPS_PER_AXIS).round().astype(int)]
    spaced = np.linspace(times[0], times[-1], _STEPS_PER_AXIS).astype(times.dtype)
    kept = np.union1d(by_share, times[np.searchsorted(times, spaced, "right") - 1])
    return np.r_[kept[0], kept], np.r_[0, np.searchsorted(times, kept, "right") / len(times)]
