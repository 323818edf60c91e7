"""How long each block ran."""

import numpy as np
import pandas as pd

from neutrino_lab.analysis.batching import map_batches
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.attributes import sampling_attributes


def block_times(launch: Launch) -> pd.DataFrame:
    """A row for each recorded block, indexed by `grid`. Needs the probe `block_sched`.

    `cycles` runs from the start of the block's first warp to the end of its last, on the clock of
    its `sm`. `start_time` is on the GPU-wide timer. A block is left out if a warp of it left no
    record, as its end is then unknown.
    """
    return block_spans(launch).drop(columns="start_clock")


def block_spans(launch: Launch) -> pd.DataFrame:
    """`block_times`, with each block's start on its SM's clock."""
    required_schema(launch, "block_sched")
    times = pd.concat(map_batches(launch, "block_sched", ["start", "elapsed"], _batch_times))
    times.attrs.update(sampling_attributes(launch))
    return times


def _batch_times(batch: Batch) -> pd.DataFrame:
    start = batch.fields["start"]
    end = start + batch.fields["elapsed"].astype(np.int64)
    position, firsts = np.unique(batch.position - batch.run.start, return_index=True)
    warps = batch.warps
    first_start = np.minimum.reduceat(start, firsts)
    columns = {
        "sm": warps.sm[position, 0],
        "start_time": warps.start_time[position].min(1),
        "start_clock": first_start,
        "cycles": np.maximum.reduceat(end, firsts) - first_start,
    }
    complete = np.flatnonzero(warps.event_count[position].all(1))
    return pd.DataFrame(columns, pd.Index(batch.grid[firsts], name="grid")).take(complete)
