"""How blocks were laid out on the SMs, and what that cost."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.residency import probe_effect
from neutrino_lab.analysis.results import dataset
from neutrino_lab.analysis.schedule import schedule
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer, sm_clock

if TYPE_CHECKING:
    import xarray as xr

_INCOMPLETE = "Blocks are missing, so the SMs' figures and the tail effect are unknown."


def scheduling(launch: Launch) -> xr.Dataset:
    """Block times, waves, the tail effect and the cost of scheduling. Needs `block_sched`.

    Over `grid`: each block's `block_sm`, `cycles`, their `cdf`, `start_time` and `end_time`.
    Over `sm`: its `blocks`, the `slots` that they ran in, `execution_cycles` and
    `scheduling_cycles` of the blocks that were replaced, and the `block_cycles` of all.
    `waves` is the grid over the blocks that the device holds at once.
    `tail_effect` is the share of all slots' time that they spent empty at the end.
    """
    found, ghz = schedule(launch), sm_frequency(launch).cycles_per_tick
    sm, cycles, unrecorded = found.block_sm, found.cycles, launch.info.unrecorded
    has_timer = "start_time" not in unrecorded
    cycle, tick = sm_clock(launch.route).unit, global_timer(launch.route).unit
    variables = {
        "waves": ((), found.waves, ""),
        "tail_effect": ((), found.tail_effect, ""),
        "scheduling_share": ((), found.scheduling_share if found.is_whole else None, ""),
        "block_sm": ("grid", None if "sm" in unrecorded else sm, ""),
        "cycles": ("grid", cycles, cycle),
        "cdf": ("grid", pd.Series(cycles).rank(method="max", pct=True).to_numpy(), ""),
        "start_time": ("grid", found.start_time if has_timer else None, tick),
        "end_time": ("grid", found.end_time if has_timer else None, tick),
        "blocks": ("sm", found.blocks, ""),
        "slots": ("sm", found.slots, ""),
        "execution_cycles": ("sm", found.execution_cycles, cycle),
        "scheduling_cycles": ("sm", found.scheduling_cycles, cycle),
        "block_cycles": ("sm", np.bincount(sm, cycles).astype(np.int64)[found.sms], cycle),
    }
    coords = {"grid": (found.grid, ""), "sm": (found.sms, "")}
    notes = probe_effect(launch) + [_INCOMPLETE] * (not found.is_whole)
    derived = f"end_time is derived from cycles, at {ghz:.3f} for each tick of the timer."
    notes.append(derived if has_timer else "The trace has no readings of the global timer.")
    return dataset(variables, coords, launch, ["block_sched"], notes)
