"""The two clocks on which events can be placed."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.frequency import Frequency
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch

#: SM cycles since the warp started, or the GPU-wide timer since the first warp started.
TimeBase = Literal["cycles", "timer"]
TIME_BASES: tuple[TimeBase, ...] = get_args(TimeBase)


def check_time_base(time: str) -> None:
    if time not in TIME_BASES:
        raise TraceError(f"time must be {' or '.join(map(repr, TIME_BASES))}, not {time!r}.")


def event_times(
    batch: Batch, clock: str, frequency: Frequency
) -> dict[TimeBase, NDArray[np.int64]]:
    """The timer is derived: it is the warp's start on it, plus the cycles at `frequency`."""
    cycles = batch.fields[clock]
    ticks = np.rint(cycles / frequency.cycles_per_tick).astype(np.int64)
    return {"cycles": cycles, "timer": of_warp(batch, batch.warps.start_time) + ticks}


def of_warp(batch: Batch, values: NDArray[np.int64]) -> NDArray[np.int64]:
    """One of the arrays of `batch.warps`, for each event."""
    return values[batch.position - batch.run.start, batch.warp]
