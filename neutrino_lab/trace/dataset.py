"""A map as a lazy xarray Dataset: its ragged records padded to a box, a chunk at a time."""

import uuid
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import Field, Unit
from neutrino_lab.trace.attributes import field_attributes, provenance, unit_attributes
from neutrino_lab.trace.batch import Batch
from neutrino_lab.trace.fields import exact_dtype, has_lanes, shown_name
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.records import MapRecords

#: A chunk holds at most this many values, padding included.
CHUNK_VALUES = 1 << 21
#: Without lanes, the cost of decoding a chunk follows its events. Selecting one warp pays it.
_CHUNK_EVENTS = 1 << 18

_DIMENSIONS = ("grid", "warp", "event", "lane")
_EXACT_IN_FLOAT64 = 1 << 53


def map_dataset(launch: Launch, records: MapRecords, masked: bool) -> xr.Dataset:
    schema, warps = records.schema, records.warps
    shape: tuple[int, ...] = (*records.shape, int(warps.event_count.max()))
    if has_lanes(schema, schema.fields):
        shape += (records.layout.warp_size,)

    coords: dict[str, Any] = {
        name: pd.RangeIndex(size) for name, size in zip(_DIMENSIONS, shape, strict=False)
    }
    if launch.sample > 1:
        coords["grid"] = launch.recorded_blocks
    block_indices = np.unravel_index(coords["grid"], launch.grid_dim or (shape[0], 1, 1), "F")
    for axis, indices in zip("xyz", block_indices, strict=True):
        coords[f"block_{axis}"] = ("grid", indices)

    per_warp = {
        "sm": (warps.sm, Unit.NONE),
        "start_clock": (warps.start_clock, Unit.CLOCK),
        "start_time": (warps.start_time, Unit.TIME),
        "event_count": (warps.event_count, Unit.NONE),
        "dropped": (warps.dropped, Unit.NONE),
    }
    taken = {*_DIMENSIONS, *coords, *per_warp, "valid"}
    variables = {}
    for field in schema.fields:
        padded = _Padded(records, field, shape if has_lanes(schema, [field]) else shape[:3], masked)
        attributes = field_attributes(field, launch, warps)
        variables[shown_name(field, schema, taken)] = _lazy(padded, attributes)
    if not masked:
        variables["valid"] = _lazy(_Padded(records, None, shape, masked), {})
    for name, (values, unit) in per_warp.items():
        # A copy, as the decoder reads these arrays and the user may change the Dataset's.
        attributes = unit_attributes(unit, launch, warps)
        variables[name] = xr.Variable(_DIMENSIONS[:2], values.copy(), attributes)
    return xr.Dataset(variables, coords, provenance(launch, records))


@dataclass(frozen=True)
class _Padded:
    """The array of one field, or of `valid` where `field` is None."""

    records: MapRecords
    field: Field | None
    shape: tuple[int, ...]
    masked: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.field is None:
            return np.dtype(np.bool_)
        return np.dtype(np.float64) if self.masked else exact_dtype(self.field)

    @property
    def chunks(self) -> tuple[int, ...]:
        """Whole blocks where they fit, and otherwise a range of one block's events."""
        _, warps, events, *lanes = self.shape
        room = max(1, min(CHUNK_VALUES // max(lanes, default=1), _CHUNK_EVENTS) // warps)
        return (max(1, room // max(events, 1)), warps, max(1, min(events, room)), *lanes)

    def read(self, chunk: tuple[slice, ...]) -> NDArray[Any]:
        ranges = [range(size)[part] for size, part in zip(self.shape, chunk, strict=True)]
        shape, blocks, events = tuple(map(len, ranges)), ranges[0], ranges[2]
        padding = np.array(np.nan if self.masked else 0, self.dtype)
        counts = self.records.warps.event_count[chunk[0]]
        if counts.max() <= events.start:
            return np.full(shape, padding)

        batch = self.records.decode(blocks, [self.field.name] if self.field else [], events)
        values = self._values(batch, padding)
        if counts.min() >= events.stop:
            return values.reshape(shape)
        padded = np.full(shape, padding)
        padded[batch.position - blocks.start, batch.warp, batch.event - events.start] = values
        return padded

    def _values(self, batch: Batch, padding: NDArray[Any]) -> NDArray[Any]:
        active = batch.active if self.ndim == 4 else np.ones(len(batch), np.bool_)
        if self.field is None:
            return active
        exact = batch.fields[self.field.name].view(exact_dtype(self.field))
        exact = np.broadcast_to(exact[:, None] if exact.ndim < active.ndim else exact, active.shape)
        values = exact.astype(self.dtype, order="C")
        if values.dtype != exact.dtype and self.field.type.bits == 64:
            self._check_exact(self.field, exact, active)
        if not active.all():
            values[~active] = padding
        return values

    def _check_exact(self, field: Field, exact: NDArray[Any], active: NDArray[np.bool_]) -> None:
        if -_EXACT_IN_FLOAT64 <= int(exact.min()) <= int(exact.max()) <= _EXACT_IN_FLOAT64:
            return
        # float64 keeps a number if at most 53 bits remain without its trailing zeros.
        large = exact[active & (exact != 0)]
        magnitude = np.abs(large).astype(np.uint64)
        rounded = large[magnitude // (magnitude & -magnitude) >= _EXACT_IN_FLOAT64]
        if len(rounded):
            name = self.records.schema.name
            raise TraceError(
                f"Field '{field.name}' of map '{name}' holds {rounded[0]}, which float64 would "
                f"round. Use launch.dataset('{name}', masked=False) for exact integers and a "
                f"`valid` mask, or launch.records('{name}')."
            )


def _lazy(padded: _Padded, attributes: dict[str, Any]) -> xr.Variable:
    array = dask.array.from_array(  # type: ignore[no-untyped-call]
        padded,
        padded.chunks,
        # A name keeps Dask from hashing all the records.
        name=f"{padded.records.schema.name}-{uuid.uuid4().hex}",
        getitem=_Padded.read,
        meta=np.empty((0,) * padded.ndim, padded.dtype),
    )
    return xr.Variable(_DIMENSIONS[: padded.ndim], array, attributes)
