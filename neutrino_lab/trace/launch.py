"""One kernel launch and its records."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace import overview
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.metadata import Device, Dim3, KernelCode, LaunchInfo, Route, Status
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.table import MapTable

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr
    from numpy.typing import NDArray

    from neutrino_lab.trace.flat import Blocks

#: An array or a ring has records for each warp, and a hash map one table for the launch.
Map = MapRecords | MapTable

_SITE_COLUMN_TYPES = {
    "opcode": "str",
    "file": "str",
    "line": "Int64",
    "function": "str",
    "assembly_line": "int64",
    "region": "str",
}


class NoSuchMapError(TraceError, KeyError):
    """A launch has no map of a name."""

    # KeyError would put the message in quotes.
    __str__ = Exception.__str__


class Launch:
    """`maps` is empty and `code` is None unless the launch was probed.

    `probes` maps the name of each probe that ran to its source. As with a dict, indexing,
    iteration and `in` go by the names of the maps.
    """

    def __init__(
        self,
        info: LaunchInfo,
        code: KernelCode | None = None,
        maps: Mapping[str, Map] | None = None,
        probes: Mapping[str, str] | None = None,
    ) -> None:
        self.info = info
        self.code = code
        self.maps = dict(maps or {})
        self.probes = dict(probes or {})

    def __getitem__(self, name: str) -> xr.Dataset:
        return self.dataset(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.maps)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.maps)

    def __repr__(self) -> str:
        grid, block = overview.dimensions(self.grid_dim), overview.dimensions(self.block_dim)
        rows = {
            "shape": grid and f"grid {grid}, block {block}",
            "device": self.device.name,
            "status": self.status + (f", by the {self.route} route" if self.route else ""),
            "sampled": overview.sampling(self),
            "reason": self.reason,
            "duration": overview.duration(self),
            "dropped": f"{self.dropped:,}" if self.dropped else "",
        }
        for name, records in self.maps.items():
            rows[f"[{name!r}]"] = overview.contents(records.schema)
        width = max(map(len, rows))
        lines = [f"  {label:{width}}  {text}" for label, text in rows.items() if text]
        return "\n".join([f"Launch of {self.kernel}", *lines])

    @property
    def kernel(self) -> str:
        return self.info.kernel

    @property
    def grid_dim(self) -> Dim3 | None:
        return self.info.grid_dim

    @property
    def block_dim(self) -> Dim3 | None:
        return self.info.block_dim

    @property
    def device(self) -> Device:
        return self.info.device

    @property
    def stream(self) -> int:
        return self.info.stream

    @property
    def status(self) -> Status:
        return self.info.status

    @property
    def route(self) -> Route | None:
        return self.info.route

    @property
    def reason(self) -> str:
        return self.info.reason

    @property
    def duration_us(self) -> float | None:
        return self.info.duration_us

    @property
    def duration_steps(self) -> int | None:
        return self.info.duration_steps

    @property
    def sample(self) -> int:
        return self.info.sample

    @property
    def block_count(self) -> int:
        return math.prod(self.grid_dim or (0,))

    @cached_property
    def recorded_blocks(self) -> NDArray[np.int64]:
        """The linear indices of the blocks that the maps cover: all, or one in `sample`."""
        blocks = sampled_blocks(self.block_count, self.sample)
        blocks.flags.writeable = False
        return blocks

    @property
    def dropped(self) -> int:
        return sum(records.dropped for records in self.maps.values())

    @property
    def sites(self) -> pd.DataFrame:
        """A row for each probed instruction, indexed by the values of a `site` field."""
        import pandas as pd

        sites = self.code.sites if self.code else ()
        columns = {
            name: pd.Series([getattr(site, name) for site in sites], dtype=dtype)
            for name, dtype in _SITE_COLUMN_TYPES.items()
        }
        return pd.DataFrame(columns).rename_axis("site")

    def dataset(self, name: str, *, masked: bool = True) -> xr.Dataset:
        """A map as a lazy Dataset over grid, warp, event and, for per-lane values, lane.

        Fields are float64, with NaN where a warp has no such event or a lane was inactive. With
        `masked=False` integers are exact, those places hold 0, and `valid` is False there.

        A hash map's Dataset runs over `entry`, with the keys as coordinates, and is always exact.
        """
        from neutrino_lab.trace.dataset import map_dataset
        from neutrino_lab.trace.table_views import table_dataset

        if isinstance(records := self.map(name), MapTable):
            return table_dataset(self, records)
        return map_dataset(self, records, masked)

    def records(
        self, name: str, *, blocks: Blocks = None, fields: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """A map as a flat table of exact values: grid, warp, event, lane and the fields.

        `blocks` is a linear block index, or a range, slice or list of them. There is a row for
        each active lane, or for each event if the map is a warp's and no chosen field is per lane.
        A hash map has a row for each key.
        """
        from neutrino_lab.trace.flat import flat_records
        from neutrino_lab.trace.table_views import table_frame

        if isinstance(table := self.map(name), MapTable) and blocks is None:
            return table_frame(self, table, _as_list(fields))
        return flat_records(self, self.warp_records(name), blocks, _as_list(fields))

    def batches(self, name: str, fields: Sequence[str] | None = None) -> Iterator[Batch]:
        """Decode a map in bounded runs of whole blocks: all its fields, or the named ones."""
        records, names = self.warp_records(name), _as_list(fields)
        blocks = self.recorded_blocks if self.sample > 1 else None
        return (records.decode(run, names, blocks=blocks) for run in records.block_runs())

    def warps(self, name: str) -> Warps:
        """Each warp's SM, start, and counts of the map's kept and dropped records."""
        return self.warp_records(name).warps

    def warp_records(self, name: str) -> MapRecords:
        """The encoded records of an array or a ring."""
        if isinstance(records := self.map(name), MapTable):
            raise TraceError(
                f"Map '{name}' is a hash map: one table for the whole launch, with no blocks or "
                f"warps. Read it with launch['{name}'] or launch.records('{name}')."
            )
        return records

    def map(self, name: str) -> Map:
        """`maps[name]`, with an error that says which probe to run."""
        if name in self.maps:
            return self.maps[name]
        if self.status != "probed":
            cause = f"this launch was {self.status}. {self.reason}".strip()
            raise NoSuchMapError(f"{self.kernel} has no maps, as {cause}")
        raise NoSuchMapError(
            f"{self.kernel} has no map {name!r}. It has: {', '.join(self.maps) or 'none'}. "
            f"Run it under a probe that saves that map: -p {name}, if the probe has the same name."
        )


def _as_list(fields: Sequence[str] | None) -> Sequence[str] | None:
    return [fields] if isinstance(fields, str) else fields
