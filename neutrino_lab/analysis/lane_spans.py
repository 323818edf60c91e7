"""The bytes that the lanes of an event touch, for the compiled loops."""

from typing import NamedTuple

import numpy as np

from neutrino_lab.analysis.compiling import Integers, inlined, lane_rows, next_lane
from neutrino_lab.trace import Batch, Launch


class Accesses(NamedTuple):
    """A batch of `dmat` or `overview`. `sizes` has one column, or one for each lane.

    A lane touches `rows` runs of `size / rows` bytes, `pitch` apart. With 0 rows, where is unknown.
    """

    addresses: Integers
    sizes: Integers
    masks: Integers
    sites: Integers
    kinds: Integers
    blocks: Integers
    rows: Integers
    pitches: Integers
    weights: Integers

    @classmethod
    def of(cls, batch: Batch) -> "Accesses":
        """Those of global memory."""
        fields, ones = batch.fields, np.ones(len(batch), np.int64)
        masks = batch.mask.view(np.int64) * (fields.get("is_shared", 0) == 0)
        return cls(
            lane_rows(fields["addr"]),
            lane_rows(fields["nbytes"], narrow=True),
            *(masks, fields["site"], fields["kind"], batch.grid),
            *(fields.get(name, ones).view(np.int64) for name in ("rows", "pitch", "weight")),
        )


def access_field_names(launch: Launch, name: str) -> list[str]:
    return [field.name for field in launch.map(name).schema.fields if field.name != "clock"]


@inlined
def event_span(addresses: Integers, sizes: Integers, mask: int, event: int) -> tuple[int, int, int]:
    """The lowest address of an event's lanes, the end of the highest, and their bytes."""
    low, high, total = 1 << 62, -(1 << 62), 0
    if mask == (1 << 32) - 1 and sizes.shape[1] == 1 and sizes[event, 0]:
        for lane in range(32):
            low, high = min(low, addresses[event, lane]), max(high, addresses[event, lane])
        return low, high + sizes[event, 0], 32 * sizes[event, 0]
    while mask:
        lane, mask = next_lane(mask)
        size = lane_size(sizes, event, lane)
        if size:
            low, high = min(low, addresses[event, lane]), max(high, addresses[event, lane] + size)
            total += size
    return low, high, total


@inlined
def lane_size(sizes: Integers, event: int, lane: int) -> int:
    size: int = sizes[event, min(lane, sizes.shape[1] - 1)]
    return size
