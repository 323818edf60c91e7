"""A hash map as a Dataset and as a DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neutrino_lab.probes.schema import HISTOGRAM_BUCKETS, Field
from neutrino_lab.trace.attributes import field_attributes, provenance, sampling_attributes
from neutrino_lab.trace.fields import chosen_fields, exact_dtype, shown_name, value_names
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.table import BUCKET_HIGHS, BUCKET_LOWS, MapTable

if TYPE_CHECKING:
    import xarray as xr

_OWN_NAMES = ("entry", "bucket", "bucket_low", "bucket_high")


def table_dataset(launch: Launch, table: MapTable) -> xr.Dataset:
    import xarray as xr

    coords: dict[str, Any] = {"entry": pd.RangeIndex(table.entry_count)}
    variables = {}
    for field in table.schema.fields:
        name = shown_name(field, table.schema, _OWN_NAMES)
        attributes = field_attributes(field, launch) | {"role": field.role}
        values = _exact(table, field)
        if field.role == "histogram":
            # The unit is that of the values which were counted, and not of the counts.
            attributes = {"role": field.role, "bucket_units": attributes.get("units", "")}
            coords["bucket"] = pd.RangeIndex(HISTOGRAM_BUCKETS)
            coords["bucket_low"] = ("bucket", np.array(BUCKET_LOWS, np.uint64))
            coords["bucket_high"] = ("bucket", np.array(BUCKET_HIGHS, np.uint64))
        variable = xr.Variable(_OWN_NAMES[: values.ndim], values, attributes)
        if field.role == "key":
            coords[name] = variable
        else:
            variables[name] = variable
    return xr.Dataset(variables, coords, provenance(launch, table))


def table_frame(launch: Launch, table: MapTable, names: Sequence[str] | None) -> pd.DataFrame:
    """The keys are always there. A histogram has an array of counts in each row."""
    wanted = chosen_fields(table.schema, names)
    columns: dict[str, Any] = {}
    for field in table.schema.fields:
        if field.role != "key" and field not in wanted:
            continue
        values = _exact(table, field)
        if field.role == "histogram":
            columns[field.name] = pd.Series(list(values), dtype=object)
        elif labels := value_names(field, launch.code):
            columns[field.name] = pd.Categorical.from_codes(values, pd.Index(labels))
        else:
            columns[field.name] = values
    frame = pd.DataFrame(columns)
    frame.attrs.update(sampling_attributes(launch))
    return frame


def _exact(table: MapTable, field: Field) -> NDArray[Any]:
    dtype = np.dtype(np.int64) if field.role == "histogram" else exact_dtype(field)
    return table.columns[field.name].astype(dtype)
