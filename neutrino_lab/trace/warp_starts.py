"""Where and when each warp started, from the headers of their streams."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CLOCK_BITS
from neutrino_lab.probes.schema import MapSchema, Unit
from neutrino_lab.trace import native
from neutrino_lab.trace.batch import Warps
from neutrino_lab.trace.streams import Cells, Heads

#: The arrays of `Warps`.
WARP_UNITS = {
    "sm": Unit.NONE,
    "start_clock": Unit.CLOCK,
    "start_time": Unit.TIME,
    "event_count": Unit.NONE,
    "dropped": Unit.NONE,
}


class Origins(NamedTuple):
    """The earliest start of a map's warps, on the SM clock and on the global timer."""

    clock: int
    time: int


#: Counted from these, a clock's readings stay as they were.
RAW = Origins(0, 0)


def origins_of(cells: Cells, spacing: int = 1) -> Origins:
    """From headers that lie `spacing` cells apart."""
    native.call("earliest_start", cells, earliest := np.empty(2, np.int64), spacing)
    return Origins(*earliest.tolist())


def warps_of(heads: Heads, schema: MapSchema, blocks: int, origins: Origins) -> Warps:
    sm, clock, time, events, dropped = (
        warp_column(name, heads, schema, origins).reshape(blocks, -1) for name in WARP_UNITS
    )
    return Warps(sm, clock, time, events, dropped, *origins)


def warp_column(name: str, heads: Heads, schema: MapSchema, origins: Origins) -> NDArray[np.int64]:
    match name:
        case "sm":
            return heads.stamp & 0xFFFF
        case "start_clock":
            return clock_difference(_clocks(heads.stamp), origins.clock)
        case "start_time":
            return heads.time - origins.time
        case "event_count":
            return heads.event_count.clip(max=1) if has_one_event(schema) else heads.event_count
    return heads.dropped


def has_one_event(schema: MapSchema) -> bool:
    """With one record for each thread, it does not matter which lanes saved together."""
    return schema.level == "thread" and schema.cap == 1


def clock_difference(later: NDArray[np.int64], earlier: Any) -> NDArray[np.int64]:
    spare = 64 - CLOCK_BITS
    difference: NDArray[np.int64] = later - earlier
    difference <<= spare
    difference >>= spare
    return difference


def _clocks(stamps: NDArray[np.int64]) -> NDArray[np.int64]:
    low = (stamps.view(np.uint64) >> np.uint64(32)).view(np.int64)
    clocks: NDArray[np.int64] = (stamps & 0xFFFF0000) << 16 | low
    return clocks
