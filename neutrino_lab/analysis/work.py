"""The arithmetic and the bytes of a launch: in all, and over time."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import iadd

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.arithmetic import Operation, block_operations, operation
from neutrino_lab.analysis.batching import merge_batches
from neutrino_lab.analysis.code_counts import CODE, block_entries
from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.analysis.frequency import Frequency, sm_frequency
from neutrino_lab.analysis.time_bases import event_times, of_warp
from neutrino_lab.analysis.time_bins import Binned
from neutrino_lab.trace import Batch, Launch

#: The maps that count operations, the most exact first.
OPERATION_MAPS = ("flops", CODE, "tensorop_count")
Amounts = Callable[[Batch], Integers]

DERIVED_TIME = "Times are derived from each warp's start on the global timer and its SM's cycles."
STATIC_FLOPS = (
    "FLOPs are the sums, products and tensor-core operations of each basic block that ran, "
    "predicated off or not."
)


def rate_scale(launch: Launch) -> tuple[float, str]:
    """The ticks of the global timer in the unit of time for rates, and that unit."""
    return (1.0, "step") if launch.route == "cpu" else (1e9, "s")


def operation_counts(launch: Launch, name: str) -> dict[Operation, tuple[int, int]]:
    """Each operation's executions by a warp, and its FLOPs."""
    if name == "tensorop_count":
        return _tensor_totals(launch)
    if name == CODE:
        entries = {site: row for site, *row in block_entries(launch).itertuples()}
    else:
        count = partial(_entries, len(launch.sites))
        entries = dict(enumerate(merge_batches(launch, name, ["site", "lanes"], count, iadd)))
    executions, flops = Counter[Operation](), Counter[Operation]()
    for site, operations in block_operations(launch).items():
        warps, lanes = map(int, entries.get(site, (0, 0)))
        for each, repeats in operations.items():
            executions[each] += repeats * warps
            flops[each] += repeats * each.flops * (warps if each.shape else lanes)
    return {each: (executions[each], flops[each]) for each in sorted(+executions)}


def flop_timeline(
    launch: Launch, bins: int, blocks: Integers, *, tensor_only: bool = False
) -> Binned:
    """A basic block's FLOPs count at its start."""
    of_warp, of_lane = np.zeros((2, len(launch.sites)), np.int64)
    for site, operations in block_operations(launch).items():
        for each, repeats in operations.items():
            if each.shape or not tensor_only:
                (of_warp if each.shape else of_lane)[site] += repeats * each.flops
    amounts = partial(_flops, of_warp, of_lane)
    return timeline(launch, "flops", ["site", "lanes"], amounts, bins, blocks)


def timeline(
    launch: Launch, name: str, fields: list[str], amounts: Amounts, bins: int, blocks: Integers
) -> Binned:
    """Amounts over the global timer: a row for each of `blocks`, and then one for each SM."""
    function = partial(_batch_timeline, amounts, sm_frequency(launch), bins, blocks)
    return merge_batches(launch, name, ["clock", *fields], function, Binned.__add__)


def event_bytes(batch: Batch) -> Integers:
    sizes = batch.fields["nbytes"]
    total: Integers = (
        (sizes * batch.active).sum(1)
        if sizes.strides[1]
        else sizes[:, 0] * np.bitwise_count(batch.mask)
    )
    return total


def _flops(of_warp: Integers, of_lane: Integers, batch: Batch) -> Integers:
    sites = batch.fields["site"]
    flops: Integers = of_warp[sites] + of_lane[sites] * batch.fields["lanes"]
    return flops


def _batch_timeline(
    amounts: Amounts, frequency: Frequency, bins: int, blocks: Integers, batch: Batch
) -> Binned:
    values, times = amounts(batch), event_times(batch, "clock", frequency)["timer"]
    chosen = np.flatnonzero(np.isin(batch.grid, blocks))
    rows = np.searchsorted(blocks, batch.grid[chosen]), len(blocks) + of_warp(batch, batch.warps.sm)
    times, values = np.r_[times[chosen], times], np.r_[values[chosen], values]
    return Binned.of(np.concatenate(rows), times, values, bins)


def _entries(sites: int, batch: Batch) -> NDArray[np.float64]:
    lanes = np.bincount(batch.fields["site"], batch.fields["lanes"], sites)
    return np.column_stack([np.bincount(batch.fields["site"], minlength=sites), lanes])


def _tensor_totals(launch: Launch) -> dict[Operation, tuple[int, int]]:
    """That probe adds up all its sites, so several shapes or types make one entry."""
    count, flops = merge_batches(launch, "tensorop_count", None, _sums, iadd).tolist()
    found = sorted(each for name in launch.sites["opcode"] if (each := operation(name)))
    types, shapes = ({getattr(x, part): 0 for x in found if x.shape} for part in ("type", "shape"))
    # AMD's mnemonics name their shapes and types themselves.
    shapes = shapes or {x: 0 for x in launch.sites["opcode"] if "mfma" in x}
    return {Operation(", ".join(types), 0, ", ".join(shapes)): (count, flops)} if count else {}


def _sums(batch: Batch) -> Integers:
    return np.array([batch.fields[name].sum() for name in ("count", "flops")], np.int64)
