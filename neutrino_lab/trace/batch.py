"""Decoded records: what analyses and plots read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Warps:
    """A value for each warp of a launch, indexed `[position, warp]`.

    A block's position is its place in `Launch.recorded_blocks`: its index, unless it was sampled.

    `start_clock` counts SM cycles from `clock_origin`, and `start_time` the GPU-wide timer from
    `time_origin`. Fields that hold readings of those clocks count from the same origins.
    """

    sm: NDArray[np.int64]
    start_clock: NDArray[np.int64]
    start_time: NDArray[np.int64]
    event_count: NDArray[np.int64]
    dropped: NDArray[np.int64]
    clock_origin: int
    time_origin: int


@dataclass(frozen=True)
class Batch:
    """The events of a run of whole blocks, ordered by block, warp and event.

    `grid` is the index of an event's block, and `position` its place among the recorded blocks,
    which indexes `Warps`. They differ only in a sampled launch. `run` is the range of positions.

    Bit `i` of `mask` is set where lane `i` took part. A field has one value per event, or a row
    of `warp_size` values, of which those of inactive lanes mean nothing. Values are exact: `u64`
    fields are uint64, other integers and clock readings int64, and floats float64.

    `warps` covers this run alone, so it is indexed `[position - run.start, warp]`.
    """

    run: range
    warp_size: int
    grid: NDArray[np.int64]
    position: NDArray[np.int64]
    warp: NDArray[np.int64]
    event: NDArray[np.int64]
    mask: NDArray[np.uint64]
    fields: dict[str, NDArray[Any]]
    warps: Warps

    def __len__(self) -> int:
        return len(self.mask)

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        """`mask` as booleans, indexed `[event, lane]`."""
        mask_bytes = self.mask.view(np.uint8).reshape(-1, 8)
        return np.unpackbits(mask_bytes, 1, self.warp_size, "little").view(np.bool_)
