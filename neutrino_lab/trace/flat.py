"""A map as a flat table of exact values."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import ACCESS_KINDS, Unit
from neutrino_lab.trace.batch import Batch
from neutrino_lab.trace.fields import exact_dtype, has_lanes, shown_name
from neutrino_lab.trace.records import MapRecords

Blocks = int | slice | Sequence[int] | NDArray[np.integer[Any]] | None

_POSITION = ("grid", "warp", "event", "lane")
#: Where a container's memory limit is, under cgroups v2 and v1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def flat_records(records: MapRecords, blocks: Blocks, names: Sequence[str] | None) -> pd.DataFrame:
    schema = records.schema
    fields = [field for field in schema.fields if names is None or field.name in names]
    by_lane = has_lanes(schema, fields)
    chosen = _chosen_blocks(blocks, records.shape[0])
    records.decode(range(0), names)  # Rejects an unknown field even where there are no records.

    position = _POSITION if by_lane else _POSITION[:-1]
    labels = {field.name: shown_name(field, schema, _POSITION) for field in fields}
    kinds = [labels[field.name] for field in fields if field.unit is Unit.KIND]
    dtypes: dict[str, np.dtype[Any]] = dict.fromkeys(position, np.dtype(np.int64))
    dtypes |= {labels[field.name]: exact_dtype(field) for field in fields}
    dtypes |= dict.fromkeys(kinds, np.dtype(np.int8))
    rows = _count_rows(records, chosen, by_lane, sum(dtype.itemsize for dtype in dtypes.values()))

    columns: dict[str, Any] = {name: np.empty(rows, dtype) for name, dtype in dtypes.items()}
    start = 0
    for batch in _batches(records, chosen, names):
        kept = chosen[batch.grid, None] & (batch.active if by_lane else True)
        stop = start + int(np.count_nonzero(kept))
        values = {"grid": batch.grid, "warp": batch.warp, "event": batch.event}
        values |= {"lane": np.arange(batch.warp_size)[None]} if by_lane else {}
        values |= {labels[name]: value for name, value in batch.fields.items()}
        for name, value in values.items():
            _fill(columns[name][start:stop], value, kept)
        start = stop
    for name in kinds:
        columns[name] = pd.Categorical.from_codes(columns[name], pd.Index(ACCESS_KINDS))
    return pd.DataFrame(columns, copy=False)


def available_bytes() -> int:
    """The memory that this process can still take, within its container's limit."""
    available = psutil.virtual_memory().available
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            available = min(available, int(limit) - psutil.Process().memory_info().rss)
    return max(int(available), 0)


def _chosen_blocks(blocks: Blocks, count: int) -> NDArray[np.bool_]:
    chosen = np.zeros(count, np.bool_)
    try:
        chosen[slice(None) if blocks is None else blocks] = True
    except (IndexError, TypeError, ValueError):
        raise TraceError(
            f"blocks= takes linear block indices from 0 to {count - 1}: one, or a range, slice "
            f"or list of them. It got {blocks!r:.80}."
        ) from None
    return chosen


def _batches(
    records: MapRecords, chosen: NDArray[np.bool_], names: Sequence[str] | None
) -> Iterator[Batch]:
    """Batches that cover the chosen blocks, and may hold others between them."""
    for run in records.block_runs():
        if len(inside := run.start + np.flatnonzero(chosen[run.start : run.stop])):
            yield records.decode(range(inside[0], inside[-1] + 1), names)


def _count_rows(
    records: MapRecords, chosen: NDArray[np.bool_], by_lane: bool, row_bytes: int
) -> int:
    """Count the rows, and stop as soon as they cannot fit in memory."""
    available, rows = available_bytes(), 0
    for batch in _batches(records, chosen, ()):
        masks = batch.mask[chosen[batch.grid]]
        rows += int(np.bitwise_count(masks).sum()) if by_lane else len(masks)
        # pandas needs room to work on the table, too.
        if 1.5 * rows * row_bytes > available:
            name = records.schema.name
            raise TraceError(
                f"The records of map '{name}' make a table of {rows:,} rows or more, too large "
                f"for the {available / 1e9:.1f} GB of memory available. Read a part with blocks= "
                f"or fields=, or all of them piece by piece with launch.batches('{name}')."
            )
    return rows


def _fill(column: NDArray[Any], value: NDArray[Any], kept: NDArray[np.bool_]) -> None:
    by_event = value[:, None] if value.ndim == 1 else value
    if len(column) == kept.size:
        column.reshape(kept.shape)[:] = by_event
    else:
        column[:] = np.broadcast_to(by_event, kept.shape)[kept]
