"""A map as a flat table of exact values."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import Unit
from neutrino_lab.trace.attributes import sampling_attributes
from neutrino_lab.trace.batch import Batch
from neutrino_lab.trace.fields import chosen_fields, exact_dtype, has_lanes, shown_name, value_names
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.overview import sampling
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.run import Run
from neutrino_lab.trace.warp_starts import RAW

Blocks = int | slice | Sequence[int] | NDArray[np.integer[Any]] | None

_POSITION = ("grid", "warp", "event", "lane")
#: Where a container's memory limit is, under cgroups v2 and v1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def flat_records(
    launch: Launch, records: MapRecords, blocks: Blocks, names: Sequence[str] | None
) -> pd.DataFrame:
    schema = records.schema
    fields = chosen_fields(schema, names)
    by_lane = has_lanes(schema, fields)
    chosen = _chosen_blocks(launch, blocks)
    # Only readings of a clock depend on the origins, which take a look at every warp.
    has_readings = any(field.unit in (Unit.CLOCK, Unit.TIME) for field in fields)
    origins = records.origins if has_readings else RAW
    runs = list(records.runs_over(np.flatnonzero(chosen), origins))

    position = _POSITION if by_lane else _POSITION[:-1]
    labels = {field.name: shown_name(field, schema, _POSITION) for field in fields}
    named = {labels[f.name]: meanings for f in fields if (meanings := value_names(f, launch.code))}
    dtypes: dict[str, np.dtype[Any]] = dict.fromkeys(position, np.dtype(np.int64))
    dtypes |= {labels[field.name]: exact_dtype(field) for field in fields}
    dtypes |= {name: np.min_scalar_type(-len(meanings)) for name, meanings in named.items()}
    rows = _count_rows(runs, chosen, by_lane, sum(dtype.itemsize for dtype in dtypes.values()))

    columns: dict[str, Any] = {name: np.empty(rows, dtype) for name, dtype in dtypes.items()}
    start = 0
    for run in runs:
        batch = run.decode(names)
        kept = _Rows(batch, chosen[batch.position], by_lane)
        stop = start + kept.count
        grid = launch.recorded_blocks[batch.position] if launch.sample > 1 else batch.position
        values = {"grid": grid, "warp": batch.warp, "event": batch.event}
        values |= {"lane": np.arange(batch.warp_size)[None]} if by_lane else {}
        values |= {labels[name]: value for name, value in batch.fields.items()}
        for name, value in values.items():
            kept.fill(columns[name][start:stop], value)
        start = stop
    for name, meanings in named.items():
        columns[name] = pd.Categorical.from_codes(columns[name], pd.Index(meanings))
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs.update(sampling_attributes(launch))
    return frame


def available_bytes() -> int:
    """The memory that this process can still take, within its container's limit."""
    available = psutil.virtual_memory().available
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return max(int(available), 0)


def _chosen_blocks(launch: Launch, blocks: Blocks) -> NDArray[np.bool_]:
    """Whether each of the recorded blocks is among `blocks`."""
    count = launch.block_count
    if blocks is None:
        return np.ones(len(launch.recorded_blocks), np.bool_)
    chosen = np.zeros(count, np.bool_)
    try:
        chosen[blocks] = True
    except (IndexError, TypeError, ValueError):
        raise TraceError(
            f"blocks= takes linear block indices from 0 to {count - 1}: one, or a range, slice "
            f"or list of them. It got {blocks!r:.80}."
        ) from None
    if launch.sample == 1:
        return chosen
    recorded = launch.recorded_blocks
    if not isinstance(blocks, slice | range) and chosen.sum() > chosen[recorded].sum():
        absent = np.setdiff1d(np.flatnonzero(chosen), recorded)[0]
        raise TraceError(
            f"Block {absent} was not recorded, as this launch sampled {sampling(launch)}. "
            "Choose from launch.recorded_blocks, or give a range, which keeps those within it."
        )
    return chosen[recorded]


def _count_rows(runs: list[Run], chosen: NDArray[np.bool_], by_lane: bool, row_bytes: int) -> int:
    """Count the rows, and stop as soon as they cannot fit in memory."""
    available, rows = available_bytes(), 0
    for run in runs:
        batch = run.decode(())
        masks = batch.mask[chosen[batch.position]]
        rows += int(np.bitwise_count(masks).sum()) if by_lane else len(masks)
        # pandas needs room to work on the table, too.
        if 1.5 * rows * row_bytes > available:
            name = run.schema.name
            raise TraceError(
                f"The records of map '{name}' make a table of {rows:,} rows or more, too large "
                f"for the {available / 1e9:.1f} GB of memory available. Read a part with blocks= "
                f"or fields=, or all of them piece by piece with launch.batches('{name}')."
            )
    return rows


class _Rows:
    """The events of a batch, or their active lanes, that make rows of the table."""

    def __init__(self, batch: Batch, chosen: NDArray[np.bool_], by_lane: bool) -> None:
        self._kept = chosen[:, None] & (batch.active if by_lane else True)
        self.count = int(np.count_nonzero(self._kept))

    def fill(self, column: NDArray[Any], value: NDArray[Any]) -> None:
        """`value` has a value for each event, for each lane, or for both."""
        value, kept = value[:, None] if value.ndim == 1 else value, self._kept
        if self.count == kept.size:
            column.reshape(kept.shape)[:] = value
        elif value.shape[1] == 1 or not value.strides[1]:
            column[:] = value[:, 0].repeat(self._per_event)
        else:
            # Several times as quick as a mask, where the active lanes are irregular.
            places = self._places if len(value) == len(kept) else self._places % kept.shape[1]
            column[:] = value.take(places)

    @cached_property
    def _per_event(self) -> NDArray[np.intp]:
        return np.asarray(np.count_nonzero(self._kept, 1))

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        return np.flatnonzero(self._kept)
