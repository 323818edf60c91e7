"""A line for each block: how many events it had saved at each time."""

import numpy as np

from neutrino_lab import analysis
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.chart import Axis, Lines
from neutrino_lab.viz.places import block_name
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.view import FixedView
from neutrino_lab.viz.wording import sample_stamp, with_caveats


class ProgressView(FixedView):
    def __init__(self, launch: Launch, name: str, time: TimeBase) -> None:
        points, clock = analysis.progress(launch, name, time=time), TimeAxis(launch, time)
        self.x = clock.axis(points["time"].to_numpy().max(initial=1))
        limits = (0, 1.04 * points["events"].to_numpy().max(initial=1))
        self.y = Axis("events", "Events of the block so far", limits, "events")
        table = points[["time", "events"]].to_numpy() / [clock.ticks_per_unit, 1]
        blocks, firsts = np.unique(points["grid"], return_index=True)
        # Rising from 0, even a block of one event has a line.
        lines = [np.vstack([[line[0, 0], 0], line]) for line in np.split(table, firsts)[1:]]
        # Where many lines overlap, their density shows.
        alpha = float(np.clip(3 / max(len(lines), 1) ** 0.5, 0.2, 1))
        tips = [block_name(launch, block).capitalize() for block in blocks.tolist()]
        self.fixed = [Lines(alpha=alpha, tips=tips, lines=lines)]

        counts = launch.warps(name).event_count.sum(1)
        self.title, self.stamp = f"Progress per block ({name})", sample_stamp(launch)
        caption = f"{counted(int(counts.sum()), 'event', 'events')} in "
        caption += counted(busy := int(np.count_nonzero(counts)), "block", "blocks")
        if len(lines) < busy:
            caption += f", of which {len(lines):,} are drawn"
        self.caption = with_caveats(caption, launch, name)
