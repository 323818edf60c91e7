"""How blocks were laid out on the SMs, and what that cost."""

import heapq

import numpy as np
import xarray as xr

from neutrino_lab.analysis.blocks import block_spans
from neutrino_lab.analysis.compiling import Integers, compiled
from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.residency import probe_effect, resident_blocks
from neutrino_lab.analysis.results import dataset
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer, sm_clock

_INCOMPLETE = "Blocks are missing, so the SMs' figures and the tail effect are unknown."


def scheduling(launch: Launch) -> xr.Dataset:
    """Block times, waves, the tail effect and the cost of scheduling. Needs `block_sched`.

    Over `grid`: each block's `block_sm`, `cycles`, their `cdf`, `start_time` and `end_time`.
    Over `sm`: its `blocks`, the `slots` that they ran in, `execution_cycles` and
    `scheduling_cycles` of the blocks that were replaced, and the `block_cycles` of all.
    `waves` is the grid over the blocks that the device holds at once.
    `tail_effect` is the share of all slots' time that they spent empty at the end.
    """
    required_map(launch, "scheduling", "block_sched")
    blocks, ghz = block_spans(launch), sm_frequency(launch).cycles_per_tick
    sm, began, start, cycles = (blocks[name].to_numpy() for name in blocks)
    ended = began + np.rint(cycles / ghz).astype(np.int64)
    unrecorded = set(launch.info.unrecorded)
    is_whole = len(blocks) == launch.block_count and not unrecorded & {"sm", "start_clock"}
    has_timer = "start_time" not in unrecorded
    order = np.lexsort((start, sm))[: len(blocks) * is_whole]
    by_sm = _replay(sm[order], start[order], cycles[order])
    used = np.flatnonzero(by_sm[:, 0])
    counts, slots, execution, gaps = by_sm[used].T

    tail = None
    if is_whole and has_timer and (span := ended.max() - began.min()):
        tail = float((ended.max() - np.sort(ended)[-slots.sum() :]).mean() / span)
    room = resident_blocks(launch) * launch.device.sm_count
    busy = execution.sum() + gaps.sum()
    cycle, tick = sm_clock(launch.route).unit, global_timer(launch.route).unit
    variables = {
        "waves": ((), launch.block_count / room if room else None, ""),
        "tail_effect": ((), tail, ""),
        "scheduling_share": ((), gaps.sum() / busy if busy else 0.0 if is_whole else None, ""),
        "block_sm": ("grid", None if "sm" in unrecorded else sm, ""),
        "cycles": ("grid", cycles, cycle),
        "cdf": ("grid", blocks["cycles"].rank(method="max", pct=True).to_numpy(), ""),
        "start_time": ("grid", began if has_timer else None, tick),
        "end_time": ("grid", ended if has_timer else None, tick),
        "blocks": ("sm", counts, ""),
        "slots": ("sm", slots, ""),
        "execution_cycles": ("sm", execution, cycle),
        "scheduling_cycles": ("sm", gaps, cycle),
        "block_cycles": ("sm", np.bincount(sm, cycles).astype(np.int64)[used], cycle),
    }
    coords = {"grid": (blocks.index.to_numpy(), ""), "sm": (used, "")}
    notes = probe_effect(launch) + [_INCOMPLETE] * (not is_whole)
    derived = f"end_time is derived from cycles, at {ghz:.3f} for each tick of the timer."
    notes.append(derived if has_timer else "The trace has no readings of the global timer.")
    return dataset(variables, coords, launch, ["block_sched"], notes)


@compiled
def _replay(sm: Integers, start: Integers, cycles: Integers) -> Integers:
    """Each SM's blocks, slots, execution and scheduling. Blocks are sorted by SM and start.

    A block that starts after a resident one has ended replaces the one that ended first.
    """
    totals = np.zeros((sm[-1] + 1 if len(sm) else 0, 4), np.int64)
    resident = [(np.int64(0), np.int64(0))]
    for block in range(len(sm)):
        row = totals[sm[block]]
        if not row[0]:
            resident.clear()
        row[0] += 1
        if resident and resident[0][0] <= start[block]:
            end, ran = heapq.heappop(resident)
            row[2] += ran
            row[3] += start[block] - end
        else:
            row[1] += 1
        heapq.heappush(resident, (start[block] + cycles[block], cycles[block]))
    return totals
