"""What the tensor cores did."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from neutrino_lab.analysis import work
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.results import dataset
from neutrino_lab.analysis.time_bins import Binned, check_bins
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer

if TYPE_CHECKING:
    import xarray as xr


def tensor_cores(launch: Launch, *, bins: int = 128) -> xr.Dataset:
    """Tensor-core work by shape and type. Needs `flops`, `overview` or `tensorop_count`.

    Over `operation`, such as "m16n8k16 f16": the `instructions` that warps issued, and their
    `flops`. With the probe `flops`, `activity` is each SM's rate of such FLOPs over `time`.
    """
    name = required_map(launch, "tensor_cores", *work.OPERATION_MAPS)
    check_bins(bins)
    counts = {op: each for op, each in work.operation_counts(launch, name).items() if op.shape}
    instructions, flops = np.array(list(counts.values()), np.int64).reshape(-1, 2).T
    by_sm, notes = Binned(np.zeros((0, 0)), 0), ["Activity over time needs -p flops."]
    if name == "flops":
        notes = [work.DERIVED_TIME]
        if counts:
            by_sm = work.flop_timeline(launch, bins, np.empty(0, np.int64), tensor_only=True)
    sms, (per_tick, per) = np.flatnonzero(by_sm.sums.any(1)), work.rate_scale(launch)
    activity = by_sm.sums[sms] * per_tick / (1 << by_sm.shift)
    variables = {
        "shape": ("operation", np.array([each.shape for each in counts], str), ""),
        "type": ("operation", np.array([each.type for each in counts], str), ""),
        "instructions": ("operation", instructions, ""),
        "flops": ("operation", flops, "FLOP"),
        "activity": (("sm", "time"), activity, f"FLOP/{per}"),
    }
    coords = {
        "operation": (np.array([f"{each.shape} {each.type}" for each in counts], str), ""),
        "sm": (sms, ""),
        "time": (np.arange(activity.shape[1]) << by_sm.shift, global_timer(launch.route).label),
    }
    return dataset(variables, coords, launch, [name], notes)
