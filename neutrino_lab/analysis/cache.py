"""The working set, reuse distances, and a model of the L2 cache."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from neutrino_lab.analysis.batching import map_batches
from neutrino_lab.analysis.compiling import (
    SCRAMBLER,
    Integers,
    bit_count,
    compiled,
    inlined,
    next_lane,
)
from neutrino_lab.analysis.frequency import Frequency, sm_frequency
from neutrino_lab.analysis.lane_spans import Accesses, lane_size
from neutrino_lab.analysis.request_costs import SECTOR_BYTES
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.results import dataset
from neutrino_lab.analysis.time_bases import event_times
from neutrino_lab.analysis.time_bins import bin_shift, check_bins
from neutrino_lab.analysis.work import DERIVED_TIME
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.clocks import global_timer

if TYPE_CHECKING:
    import xarray as xr

#: Beyond about this many accesses to sectors, only some sectors are followed.
MOST_ACCESSES = 1 << 22
_LEAST_ROOM = 1 << 10
_MODEL = (
    "Hit rates and dram_bytes come from a model, and are not measured: one fully associative LRU "
    "cache of 32-byte sectors, empty at the launch, with no L1 before it."
)


def cache(launch: Launch, *, l2_bytes: int | None = None, bins: int = 128) -> xr.Dataset:
    """How the launch reuses sectors of global memory. Needs `dmat`.

    `working_set_bytes` is all that it touches, and `working_set` what it touches in each bin of
    `time`. An access's reuse distance is the other bytes touched since the last one to its sector.
    `reuses` counts those below each `distance` and not below the one before, and `hit_rate` is
    that of a cache of that size. `l2_hit_rate` and `dram_bytes` are for one of `l2_bytes`.
    """
    required_map(launch, "cache", "dmat")
    check_bins(bins)
    if l2_bytes is not None and not (isinstance(l2_bytes, int) and l2_bytes > 0):
        raise TraceError(f"l2_bytes must be a whole number of bytes from 1, not {l2_bytes!r}.")
    l2_bytes = l2_bytes or launch.device.properties.get("l2_cache_size")
    times, sectors, every = _followed_accesses(launch)
    order = np.argsort(times, kind="stable")
    names, distinct = pd.factorize(sectors[order])
    shift = bin_shift(times.max(initial=0), bins)
    distances, windows = _reuse(names, times[order] >> shift, len(distinct))

    unit, total = every * SECTOR_BYTES, len(distances)
    reused = distances[distances >= 0] * unit
    reuses = np.bincount(np.frexp(reused // SECTOR_BYTES)[1])
    hits = int((reused + SECTOR_BYTES <= l2_bytes).sum()) if l2_bytes and total else None
    variables = {
        "working_set_bytes": ((), len(distinct) * unit, "bytes"),
        "accesses": ((), total * every, "sectors"),
        "l2_bytes": ((), l2_bytes, "bytes"),
        "l2_hit_rate": ((), None if hits is None else hits / total, ""),
        "dram_bytes": ((), None if hits is None else (total - hits) * unit, "bytes"),
        "reuses": ("distance", reuses * every, "sectors"),
        "hit_rate": ("distance", reuses.cumsum() / max(total, 1), ""),
        "working_set": ("time", windows * unit, "bytes"),
    }
    coords = {
        "distance": (SECTOR_BYTES << np.arange(len(reuses)), "bytes"),
        "time": (np.arange(len(windows)) << shift, global_timer(launch.route).label),
    }
    notes = [_MODEL, DERIVED_TIME] + ["The L2's size is unknown: pass l2_bytes."] * (not l2_bytes)
    notes += [f"Figures are estimated from one sector in {every}."] * (every > 1)
    return dataset(variables, coords, launch, ["dmat"], notes)


def _followed_accesses(launch: Launch) -> tuple[Integers, Integers, int]:
    """The time and the sector of all accesses to one sector in so many, chosen by a hash."""
    room = max(2 * MOST_ACCESSES // len(launch.runs("dmat")), _LEAST_ROOM)
    function = partial(_batch_sectors, sm_frequency(launch), room)
    parts = list(map_batches(launch, "dmat", None, function))
    level = max(least for _, least in parts)
    kept = [rows if own == level else rows[_luck(rows[:, 1], level) == 0] for rows, own in parts]
    times, sectors = np.concatenate(kept).T
    return times, sectors, 1 << level


def _batch_sectors(frequency: Frequency, room: int, batch: Batch) -> tuple[Integers, int]:
    """Rows of time and sector, and the level of thinning at which they fit."""
    accesses, times = Accesses.of(batch), event_times(batch, "clock", frequency)["timer"]
    rows, level = np.empty((room, 2), np.int64), 0
    while (count := _list_sectors(accesses, times, level, rows)) < 0:
        level += (len(batch) // -count).bit_length()
    return rows[:count].copy(), level


@inlined
def _luck(sectors: Any, level: int) -> Any:
    """0 for one sector in `1 << level`. Those of a level are among those of the level before."""
    mixed = sectors * SCRAMBLER
    return ((mixed ^ mixed >> 29) * 0x369DEA0F31A53F85 >> 32) & (1 << level) - 1


@compiled
def _list_sectors(accesses: Accesses, times: Integers, level: int, found: Integers) -> int:
    """Each event's distinct sectors. Returns their number, or minus the events that overflow."""
    count = 0
    for event, mask in enumerate(accesses.masks):
        first, rows, highest = count, accesses.rows[event], -1
        while mask:
            lane, mask = next_lane(mask)
            size = lane_size(accesses.sizes, event, lane)
            for row in range(rows if size else 0):
                start = accesses.addresses[event, lane] + row * accesses.pitches[event]
                for sector in range(start >> 5, ((start + size // rows - 1) >> 5) + 1):
                    is_new = not _luck(sector, level)
                    at = count if is_new and sector <= highest else first
                    while is_new and at > first:
                        at -= 1
                        is_new = found[at, 1] != sector
                    if is_new and count == len(found):
                        return -(event + 1)
                    if is_new:
                        found[count, 0], found[count, 1] = times[event], sector
                        count, highest = count + 1, max(highest, sector)
    return count


def _reuse(sectors: Integers, bins: Integers, distinct: int) -> tuple[Integers, Integers]:
    """Each access's distance in sectors, or -1 for a first one, and each bin's distinct sectors."""
    latest = np.full(distinct, -1, np.int64)
    bits, tree = np.zeros((2, len(sectors) // 64 + 1), np.int64)
    distances = np.full(len(sectors), -1, np.int64)
    windows = np.zeros(bins[-1] + 1 if len(bins) else 0, np.int64)
    _follow(sectors, bins, latest, bits, tree, distances, windows)
    return distances, windows


@compiled
def _follow(
    sectors: Integers,
    bins: Integers,
    latest: Integers,
    bits: Integers,
    tree: Integers,
    distances: Integers,
    windows: Integers,
) -> None:
    """`bits` marks the accesses that a later one to the same sector has superseded.

    A Fenwick tree counts those of whole words, and so is small enough for the processor's cache.
    """
    for now, sector in enumerate(sectors):
        before, latest[sector] = latest[sector], now
        windows[bins[now]] += before < 0 or bins[before] != bins[now]
        if before >= 0:
            word, bit = before >> 6, 1 << (before & 63)
            superseded, at = bit_count(bits[word] & -bit), word + 1
            while at < len(tree):
                superseded, at = superseded + tree[at], at + (at & -at)
            distances[now], bits[word], at = now - before - 1 - superseded, bits[word] | bit, word
            while at:
                tree[at], at = tree[at] + 1, at & at - 1
