"""How full the SMs could be, and how full they were."""

from __future__ import annotations

import math
from functools import partial
from operator import iadd
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis import residency
from neutrino_lab.analysis.batching import merge_batches
from neutrino_lab.analysis.blocks import block_spans
from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.required import builtin_map, check_launch
from neutrino_lab.analysis.results import dataset
from neutrino_lab.analysis.time_bases import of_warp
from neutrino_lab.analysis.time_bins import check_bins
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.clocks import global_timer

if TYPE_CHECKING:
    import xarray as xr


def occupancy(launch: Launch, *, bins: int = 128) -> xr.Dataset:
    """The original kernel's theoretical occupancy, and with `block_sched` what was achieved.

    `theoretical` is the share of an SM's warp slots that `resident_blocks` fill. `block_limit`
    has the blocks that each `resource` allows, and `limited_by` names the tightest. `local_bytes`
    is each thread's stack frame, which holds its spills. `achieved` is the share of the device's
    warp slots in use over `time`, and `mean_achieved` its mean.
    """
    check_launch(launch)
    check_bins(bins)
    if why := residency.why_unknown(launch):
        raise TraceError(f"{launch.kernel} has no occupancy, as {why}.")
    limits, resident = residency.block_limits(launch), residency.resident_blocks(launch)
    tightest = [name for name, limit in limits.items() if limit <= resident]
    slots, variant = residency.warp_slots(launch), launch.info.variant
    notes, maps = (
        residency.probe_effect(launch),
        ["block_sched"] * bool(builtin_map(launch, "block_sched")),
    )
    if launch.route == "cpu":
        notes.append("The CPU executor has no limit on registers or shared memory.")
    times, warps = np.empty(0), np.empty(0)
    if not maps or launch.sample > 1:
        notes.append("Achieved occupancy needs -p block_sched, with no sampling.")
    elif len(blocks := block_spans(launch)):
        ghz = sm_frequency(launch).cycles_per_tick
        width = max(1.0, (blocks["start_time"] + blocks["cycles"] / ghz).max()) / bins
        count = partial(_resident_warps, ghz, width, bins)
        warps = merge_batches(launch, "block_sched", ["elapsed"], count, iadd)
        times = np.arange(bins) * width
    achieved = warps / (slots * launch.device.sm_count)
    variables = {
        "theoretical": ((), resident * residency.warps_per_block(launch) / slots, ""),
        "resident_blocks": ((), resident, ""),
        "limited_by": ((), ", ".join(tightest) or "barriers, clusters or the cache's split", ""),
        "block_limit": ("resource", list(limits.values()), "blocks"),
        "threads": ((), math.prod(launch.block_dim or ()), ""),
        "registers": ((), residency.registers(launch), ""),
        "shared_bytes": (
            (),
            launch.info.shared_bytes + (variant.static_shared_bytes if variant else 0),
            "bytes",
        ),
        "local_bytes": ((), variant and variant.local_bytes, "bytes"),
        "achieved": ("time", achieved, ""),
        "mean_achieved": ((), achieved.mean() if len(achieved) else None, ""),
    }
    coords = {"resource": (list(limits), ""), "time": (times, global_timer(launch.route).label)}
    return dataset(variables, coords, launch, maps, notes)


def _resident_warps(ghz: float, width: float, bins: int, batch: Batch) -> NDArray[np.float64]:
    """The mean number of a batch's warps in each bin."""
    start = of_warp(batch, batch.warps.start_time) / width
    end = start + batch.fields["elapsed"] / (ghz * width)
    changes = np.zeros(bins + 2)
    for times, sign in ((start.clip(0, bins), 1), (end.clip(0, bins), -1)):
        whole = times.astype(np.int64)
        changes += sign * np.bincount(whole, 1 - (times - whole), bins + 2)
        changes += sign * np.bincount(whole + 1, times - whole, bins + 2)
    return changes.cumsum()[:bins].clip(0)
