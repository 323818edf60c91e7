"""Bytes and FLOPs over time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neutrino_lab.analysis import work
from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.analysis.progress import spread
from neutrino_lab.analysis.required import builtin_map, required_map
from neutrino_lab.analysis.results import dataset
from neutrino_lab.analysis.time_bins import Binned, check_bins
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.clocks import global_timer

if TYPE_CHECKING:
    import xarray as xr

_MAPS = {"bytes": "dmat", "flops": "flops", "branches": "program_progress"}
_UNITS = {"bytes": "bytes", "flops": "FLOP", "branches": "branches"}


def throughput(launch: Launch, *, bins: int = 128, max_blocks: int = 256) -> xr.Dataset:
    """Rates of `bytes` by `dmat`, of `flops` by `flops`, and of `branches` by `program_progress`.

    For bytes, `bytes_rate` is the device's over `time`, `sm_bytes_rate` each SM's, and
    `block_bytes_rate` each block's. `block_bytes` is a block's progress: what it had moved by the
    end of each bin. Blocks are up to `max_blocks`, spread over the grid. Time is the global timer,
    in at most `bins` bins.
    """
    required_map(launch, "throughput", *_MAPS.values())
    check_bins(bins)
    if not isinstance(max_blocks, int) or max_blocks < 1:
        raise TraceError(f"max_blocks must be a whole number from 1, not {max_blocks!r}.")
    maps = {amount: name for amount, name in _MAPS.items() if builtin_map(launch, name)}
    blocks = launch.recorded_blocks[spread(len(launch.recorded_blocks), max_blocks)]
    found = [_timeline(launch, name, bins, blocks) for name in maps.values()]
    shift, sums = Binned.aligned(*found)
    per_tick, per = work.rate_scale(launch)
    variables: dict[str, tuple[Any, Any, str]] = {}
    sms = np.flatnonzero(np.any([each[len(blocks) :].any(1) for each in sums], 0))
    for amount, each in zip(maps, sums, strict=True):
        by_block = np.pad(each[: len(blocks)], [(0, max(0, len(blocks) - len(each))), (0, 0)])
        by_sm, scale = each[len(blocks) + sms], per_tick / (1 << shift)
        units = f"{_UNITS[amount]}/{per}"
        variables[f"{amount}_rate"] = ("time", by_sm.sum(0) * scale, units)
        variables[f"sm_{amount}_rate"] = (("sm", "time"), by_sm * scale, units)
        variables[f"block_{amount}_rate"] = (("grid", "time"), by_block * scale, units)
        variables[f"block_{amount}"] = (("grid", "time"), by_block.cumsum(1), _UNITS[amount])
    times = np.arange(sums[0].shape[1]) << shift
    coords = {"time": (times, global_timer(launch.route).label), "sm": (sms, "")}
    notes = [work.DERIVED_TIME, *[work.STATIC_FLOPS] * ("flops" in maps)]
    return dataset(variables, coords | {"grid": (blocks, "")}, launch, list(maps.values()), notes)


def _timeline(launch: Launch, name: str, bins: int, blocks: Integers) -> Binned:
    if name == "flops":
        return work.flop_timeline(launch, bins, blocks)
    fields, amounts = (["nbytes"], work.event_bytes) if name == "dmat" else ([], _ones)
    return work.timeline(launch, name, fields, amounts, bins, blocks)


def _ones(batch: Batch) -> Integers:
    return np.ones(len(batch), np.int64)
