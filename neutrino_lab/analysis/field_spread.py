"""How the values of one field are distributed, and how they lie over the grid."""

from dataclasses import dataclass
from functools import partial
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.batching import map_batches, merge_batches
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.fields import chosen_fields

_BINS = 64


@dataclass(frozen=True)
class FieldSpread:
    """Values that are NaN or infinite count only as `not_finite`.

    Bin `i` of `histogram` reaches from `edges[i]` to before `edges[i + 1]`. `counts` and `sums`
    are indexed `[position, warp]`. The extremes are None without values.
    """

    edges: NDArray[np.float64]
    histogram: NDArray[np.int64]
    counts: NDArray[np.float64]
    sums: NDArray[np.float64]
    least: float | None
    greatest: float | None
    not_finite: int


def field_spread(launch: Launch, name: str, field: str) -> FieldSpread:
    """A value counts for each active lane if it is per lane or a thread's, and else once."""
    schema = required_schema(launch, name)
    (chosen,) = chosen_fields(schema, [field])
    by_lane = schema.level == "thread" or chosen.per_lane
    parts = map_batches(launch, name, [field], partial(_by_warp, field, by_lane))
    counts, sums, extremes, not_finite = zip(*parts, strict=True)
    ends = [value for pair in extremes for value in pair]
    least, greatest = min(ends, default=None), max(ends, default=None)
    low, reach = least or 0, (greatest or 0) - (least or 0)
    if chosen.type.is_float:
        width, bins = (reach / _BINS, _BINS) if reach else (abs(low) / _BINS or 1, 1)
    else:
        width = reach // _BINS + 1
        bins = int(reach // width) + 1
    histogram = partial(_histogram, field, by_lane, low, width, bins)
    return FieldSpread(
        low + np.arange(bins + 1.0) * width,
        merge_batches(launch, name, [field], histogram, iadd),
        *(np.concatenate(counts), np.concatenate(sums), least, greatest, sum(not_finite)),
    )


def _values(batch: Batch, field: str, by_lane: bool) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Each value, and its event."""
    values = batch.fields[field]
    if not by_lane:
        return values, np.arange(len(batch))
    event, lane = np.nonzero(batch.active)
    return values[event, lane] if values.ndim == 2 else values[event], event


def _by_warp(field: str, by_lane: bool, batch: Batch) -> tuple[Any, ...]:
    values, event = _values(batch, field, by_lane)
    finite = np.isfinite(values)
    values, event, shape = values[finite], event[finite], batch.warps.sm.shape
    cell = ((batch.position - batch.run.start) * shape[1] + batch.warp)[event]
    counts, sums = (np.bincount(cell, each, shape[0] * shape[1]) for each in (None, values))
    extremes = (values.min().item(), values.max().item()) if len(values) else ()
    return counts.reshape(shape), sums.reshape(shape), extremes, int((~finite).sum())


def _histogram(
    field: str, by_lane: bool, low: float, width: float, bins: int, batch: Batch
) -> NDArray[np.int64]:
    values, _ = _values(batch, field, by_lane)
    above = values[np.isfinite(values)] - low
    above = above if above.dtype.kind == "f" else above.view(np.uint64)
    return np.bincount((above // width).astype(np.int64).clip(0, bins - 1), minlength=bins)
