"""Events of a thread-level map, in which each lane has a time of its own."""

from dataclasses import replace

import numpy as np

from neutrino_lab.trace import Batch


def with_one_clock(batch: Batch, clock: str) -> Batch:
    """Split each event into one for each time that its lanes have. They keep its `event` number."""
    if (clocks := batch.fields[clock]).ndim == 1:
        return batch
    clocks, bits = clocks.view(np.int64), 1 << np.arange(batch.warp_size, dtype=np.uint64)
    events, left = np.arange(len(batch)), batch.active
    rounds = [(events[:0], events[:0], batch.mask[:0])]
    while len(events := events[is_left := left.any(1)]):
        left = left[is_left]
        times = clocks[events, left.argmax(1)]
        together = left & (clocks[events] == times[:, None])
        rounds.append((events, times, together @ bits))
        left &= ~together
    events, times, masks = map(np.concatenate, zip(*rounds, strict=True))
    order = np.argsort(events, kind="stable")
    events, shape = events[order], batch.warps.event_count.shape
    position, warp = batch.position[events], batch.warp[events]
    counts = np.zeros(shape, np.int64)
    np.add.at(counts, (position - batch.run.start, warp), 1)
    fields = {name: values[events] for name, values in batch.fields.items() if name != clock}
    return Batch(
        *(batch.run, batch.warp_size, batch.grid[events], position, warp, batch.event[events]),
        *(masks[order], fields | {clock: times[order]}, replace(batch.warps, event_count=counts)),
    )
