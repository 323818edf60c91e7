"""Where and when each warp started, from the headers of their streams."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CLOCK_BITS
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.batch import Warps
from neutrino_lab.trace.streams import Heads

_PIECE = 1 << 13


class Origins(NamedTuple):
    """The earliest start of a map's warps, on the SM clock and on the global timer."""

    clock: int
    time: int


def origins_of(heads: Heads) -> Origins:
    first = _clocks(heads.stamp[:1])
    # In pieces, the intermediate arrays stay in the processor's cache.
    pieces = (heads.stamp[at : at + _PIECE] for at in range(0, len(heads.stamp), _PIECE))
    earliest = min(clock_difference(_clocks(stamps), first).min() for stamps in pieces)
    return Origins(int(first[0] + earliest), int(heads.time.min()))


def warps_of(heads: Heads, schema: MapSchema, blocks: int, origins: Origins) -> Warps:
    sm, clock, time, events, dropped = (
        values.reshape(blocks, -1)
        for values in (
            heads.stamp & 0xFFFF,
            clock_difference(_clocks(heads.stamp), origins.clock),
            heads.time - origins.time,
            heads.event_count.clip(max=1) if has_one_event(schema) else heads.event_count,
            heads.dropped,
        )
    )
    return Warps(sm, clock, time, events, dropped, *origins)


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
