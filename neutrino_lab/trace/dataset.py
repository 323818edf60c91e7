"""A map as a lazy xarray Dataset: its ragged records padded to a box, a chunk at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.schema import Field
from neutrino_lab.trace.attributes import field_attributes, provenance, unit_attributes
from neutrino_lab.trace.batch import Batch
from neutrino_lab.trace.chunking import Chunker
from neutrino_lab.trace.fields import exact_dtype, has_lanes, shown_name
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.run import Run
from neutrino_lab.trace.warp_array import WarpArray
from neutrino_lab.trace.warp_starts import WARP_UNITS, warp_column

_DIMENSIONS = ("grid", "warp", "event", "lane")
_EXACT_IN_FLOAT64 = 1 << 53


def map_dataset(launch: Launch, records: MapRecords, masked: bool) -> xr.Dataset:
    schema, origins, heads = records.schema, records.origins, records.heads
    events = warp_column("event_count", heads, schema, origins)
    shape: tuple[int, ...] = (*records.shape, int(events.max() if events.strides[0] else events[0]))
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
        name: unit for name, unit in WARP_UNITS.items() if name not in launch.info.unrecorded
    }
    taken = {*_DIMENSIONS, *coords, *per_warp, "valid"}
    variables = {}
    chunker = Chunker(records)

    def lazy(
        field: Field | None, shape: tuple[int, ...], attributes: Any
    ) -> "xr.Variable[Any, Any]":
        array = chunker.array(_Padded(field, shape, masked), field.name if field else "valid")
        return xr.Variable(_DIMENSIONS[: len(shape)], array, attributes)

    for field in schema.fields:
        own_shape = shape if has_lanes(schema, [field]) else shape[:3]
        attributes = field_attributes(field, launch, origins)
        variables[shown_name(field, schema, taken)] = lazy(field, own_shape, attributes)
    if not masked:
        variables["valid"] = lazy(None, shape, {})
    for name, unit in per_warp.items():
        values = WarpArray(name, heads, schema, origins, records.shape).wrapped()
        variables[name] = xr.Variable(
            _DIMENSIONS[:2], values, unit_attributes(unit, launch, origins)
        )
    return xr.Dataset(variables, coords, provenance(launch, records))


@dataclass(frozen=True)
class _Padded:
    """The array of one field, or of `valid` where `field` is None."""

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

    def read(self, run: Run, warps: int, events: range) -> NDArray[Any]:
        shape = (len(run.positions), warps, len(events), *self.shape[3:])
        padding = np.array(np.nan if self.masked else 0, self.dtype)
        if run.event_count <= events.start:
            return np.full(shape, padding)

        batch = run.decode([self.field.name] if self.field else [], events)
        values = self._values(batch, padding, run.schema.name)
        if len(batch) == math.prod(shape[:3]):
            return values.reshape(shape)
        padded = np.full(shape, padding)
        padded[batch.position - batch.run.start, batch.warp, batch.event - events.start] = values
        return padded

    def _values(self, batch: Batch, padding: NDArray[Any], name: str) -> NDArray[Any]:
        active = batch.active if self.ndim == 4 else np.ones(len(batch), np.bool_)
        if self.field is None:
            return active
        exact = batch.fields[self.field.name].view(exact_dtype(self.field))
        exact = np.broadcast_to(exact[:, None] if exact.ndim < active.ndim else exact, active.shape)
        values = exact.astype(self.dtype, order="C")
        if values.dtype != exact.dtype and self.field.type.bits == 64 and len(batch):
            _check_exact(name, self.field, exact, active)
        if not active.all():
            values[~active] = padding
        return values


def _check_exact(name: str, field: Field, exact: NDArray[Any], active: NDArray[np.bool_]) -> None:
    if -_EXACT_IN_FLOAT64 <= int(exact.min()) <= int(exact.max()) <= _EXACT_IN_FLOAT64:
        return
    # float64 keeps a number if at most 53 bits remain without its trailing zeros.
    large = exact[active & (exact != 0)]
    magnitude = np.abs(large).astype(np.uint64)
    rounded = large[magnitude // (magnitude & -magnitude) >= _EXACT_IN_FLOAT64]
    if len(rounded):
        raise TraceError(
            f"Field '{field.name}' of map '{name}' holds {rounded[0]}, which float64 would "
            f"round. Use launch.dataset('{name}', masked=False) for exact integers and a "
            f"`valid` mask, or launch.records('{name}')."
        )
