"""Launches, their sites and their tensors as DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import Site, Tensor

#: Each column's dtype, and where a Launch has it.
_ALWAYS = {
    "kernel": ("str", "info.kernel"),
    "grid_dim": ("object", "info.grid_dim"),
    "block_dim": ("object", "info.block_dim"),
    "device": ("int64", "info.device.index"),
    "stream": ("uint64", "info.stream"),
    "status": ("str", "info.status"),
    "route": ("str", "info.route"),
    "reason": ("str", "info.reason"),
    "duration_us": ("float64", "info.duration_us"),
    "dropped": ("int64", "dropped"),
}
#: These are left out where every launch has the third value, or None.
_WHERE_KNOWN: dict[str, tuple[str, str, Any]] = {
    "duration_steps": ("Int64", "info.duration_steps", None),
    "sample": ("int64", "info.sample", 1),
    "rank": ("Int64", "info.rank", None),
    "host": ("str", "info.host", ""),
    "activity": ("str", "info.activity", "kernel"),
    "nbytes": ("Int64", "info.nbytes", None),
    "map_bytes": ("Int64", "info.map_bytes", None),
    "start_us": ("float64", "info.start_us", None),
    "hook_us": ("float64", "info.hook_us", 0),
    "operator": ("str", "info.origin.operator", ""),
    "module": ("str", "info.origin.module", ""),
    "input_shapes": ("object", "info.origin.input_shapes", ()),
    "ranges": ("object", "info.origin.ranges", ()),
    "python_file": ("str", "info.origin.file", ""),
    "python_line": ("Int64", "info.origin.line", None),
    "python_code": ("str", "info.origin.code", ""),
    "shared_bytes": ("int64", "info.shared_bytes", 0),
}
_OF_THE_VARIANT = {
    "code_hash": "str",
    "registers": "Int64",
    "static_shared_bytes": "Int64",
    "local_bytes": "Int64",
}
_SITE_COLUMNS = {
    "opcode": "str",
    "file": "str",
    "line": "Int64",
    "function": "str",
    "assembly_line": "int64",
    "region": "str",
}
_TENSOR_COLUMNS = {
    "name": "str",
    "shape": "object",
    "dtype": "str",
    "address": "int64",
    "strides": "object",
    "itemsize": "int64",
}


def launch_table(launches: Sequence[Launch]) -> pd.DataFrame:
    columns = {
        name: pd.Series(list(map(attrgetter(path), launches)), dtype=dtype)
        for name, (dtype, path) in _ALWAYS.items()
    }
    for name, (dtype, path, absent) in _WHERE_KNOWN.items():
        values = list(map(attrgetter(path), launches))
        if values.count(absent) < len(values):
            columns[name] = pd.Series(values, dtype=dtype)
    if "activity" in columns:
        columns["status"] = columns["status"].where(columns["activity"] == "kernel")
    variants = [launch.variant for launch in launches]
    for name, dtype in _OF_THE_VARIANT.items():
        values = [variant and getattr(variant, name) for variant in variants]
        if any(values):
            columns[name] = pd.Series(values, dtype=dtype)
    if any(settings := [variant.settings_text if variant else "" for variant in variants]):
        columns["settings"] = pd.Series(settings, dtype="str")
    return pd.DataFrame(columns)


def site_table(sites: Sequence[Site]) -> pd.DataFrame:
    return _table(sites, _SITE_COLUMNS).rename_axis("site")


def tensor_table(tensors: Sequence[Tensor]) -> pd.DataFrame:
    spans = [_span(tensor) for tensor in tensors]
    return _table(tensors, _TENSOR_COLUMNS).assign(
        start=pd.Series([span.start for span in spans], dtype="int64"),
        stop=pd.Series([span.stop for span in spans], dtype="int64"),
    )


def _span(tensor: Tensor) -> range:
    """From the lowest byte to past the highest. Strides can be negative."""
    if 0 in tensor.shape:
        return range(tensor.address, tensor.address)
    reaches = [(size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True)]
    low, high = (sum(extreme(0, reach) for reach in reaches) for extreme in (min, max))
    return range(tensor.address + low, tensor.address + high + tensor.itemsize)


def _table(rows: Iterable[Any], dtypes: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series([getattr(row, name) for row in rows], dtype=dtype)
            for name, dtype in dtypes.items()
        }
    )
