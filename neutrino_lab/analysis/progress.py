"""How far each block had come at each time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.meanings import clock_field
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.analysis.time_bases import TimeBase, check_time_base, event_times
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes


def progress(
    launch: Launch,
    name: str = "program_progress",
    *,
    time: TimeBase = "cycles",
    max_blocks: int = 256,
    max_points: int = 128,
) -> pd.DataFrame:
    """Rows of `grid`, `time` and `events`: the events that all warps of a block had saved by then.

    It covers up to `max_blocks` blocks, spread evenly over those with events, and up to
    `max_points` of each one's events, the first and last among them. The map needs a per-event
    field that holds `nl.elapsed()`.
    """
    check_time_base(time)
    if (clock := clock_field(required_schema(launch, name))) is None:
        raise TraceError(f"Map '{name}' has no time. Save nl.elapsed() in a warp-level map.")
    records, frequency = launch.warp_records(name), sm_frequency(launch)
    busy = np.flatnonzero(records.warps.event_count.any(1))
    parts = [np.empty((0, 3), np.int64)]
    for position in busy[spread(len(busy), max_blocks)]:
        batch = records.decode(range(position, position + 1), [clock])
        times = np.sort(event_times(batch, clock, frequency)[time])
        kept = spread(len(times), max_points)
        block = np.full(len(kept), launch.recorded_blocks[position])
        parts.append(np.column_stack([block, times[kept], kept + 1]))
    frame = pd.DataFrame(np.concatenate(parts), columns=["grid", "time", "events"])
    frame.attrs.update(sampling_attributes(launch))
    return frame


def spread(count: int, most: int) -> NDArray[np.int64]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
