"""One kernel launch and its records."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Never

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.description import description
from neutrino_lab.trace.metadata import (
    Activity,
    Device,
    Dim3,
    KernelCode,
    LaunchInfo,
    Origin,
    Route,
    Status,
    Variant,
)
from neutrino_lab.trace.records import BATCH_EVENTS, MapRecords
from neutrino_lab.trace.run import Run
from neutrino_lab.trace.table import MapTable

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr
    from numpy.typing import NDArray

    from neutrino_lab.trace.flat import Blocks

#: An array or a ring has records for each warp, and a hash map one table for the launch.
Map = MapRecords | MapTable


class NoSuchMapError(TraceError, KeyError):
    """A launch has no map of a name."""

    # KeyError would put the message in quotes.
    __str__ = Exception.__str__


class _FromInfo[T]:
    """A read-only attribute that lies in a launch's `info`, or `within` a part of that."""

    def __init__(self, within: str = "") -> None:
        self._within = within

    def __set_name__(self, owner: type, name: str) -> None:
        self._get = attrgetter(".".join(filter(None, ["info", self._within, name])))

    def __get__(self, launch: Any, owner: type | None = None) -> T:
        return self if launch is None else self._get(launch)  # type: ignore[return-value]

    def __set__(self, launch: Any, value: Never) -> None:
        raise AttributeError("A launch's attributes are read-only.")


class Launch:
    """`maps` is empty and `code` is None unless the launch was probed.

    `probes` maps the name of each probe that ran to its source. As with a dict, indexing,
    iteration and `in` go by the names of the maps.
    """

    kernel = _FromInfo[str]()
    grid_dim = _FromInfo[Dim3 | None]()
    block_dim = _FromInfo[Dim3 | None]()
    shared_bytes = _FromInfo[int]()
    device = _FromInfo[Device]()
    stream = _FromInfo[int]()
    status = _FromInfo[Status]()
    route = _FromInfo[Route | None]()
    reason = _FromInfo[str]()
    start_us = _FromInfo[float | None]()
    duration_us = _FromInfo[float | None]()
    duration_steps = _FromInfo[int | None]()
    hook_us = _FromInfo[float]()
    sample = _FromInfo[int]()
    activity = _FromInfo[Activity]()
    nbytes = _FromInfo[int | None]()
    map_bytes = _FromInfo[int | None]()
    variant = _FromInfo[Variant | None]()
    origin = _FromInfo[Origin]()
    operator = _FromInfo[str]("origin")
    module = _FromInfo[str]("origin")
    input_shapes = _FromInfo[tuple[tuple[int, ...], ...]]("origin")
    ranges = _FromInfo[tuple[str, ...]]("origin")
    rank = _FromInfo[int | None]()
    host = _FromInfo[str]()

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
        return description(self)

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
        from neutrino_lab.trace.launch_tables import site_table

        return site_table(self.code.sites if self.code else ())

    @property
    def tensors(self) -> pd.DataFrame:
        """A row for each of the program's arrays at this launch, if its probes record addresses.

        `strides` count bytes, and the elements lie from the address `start` to before `stop`.
        """
        from neutrino_lab.trace.launch_tables import tensor_table

        return tensor_table(self.info.address_space.tensors)

    @property
    def host_bytes(self) -> int:
        """The memory that its records hold. Those in a saved trace hold none."""
        return sum(each.host_bytes for each in self.maps.values())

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
        return (run.decode(_as_list(fields)) for run in self.runs(name))

    def runs(self, name: str, max_events: int = BATCH_EVENTS) -> list[Run]:
        """A map's batches before decoding, each of which can be sent to another process."""
        records = self.warp_records(name)
        blocks = self.recorded_blocks if self.sample > 1 else None
        return [records.run(positions, blocks) for positions in records.block_runs(max_events)]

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
        if self.activity != "kernel":
            raise NoSuchMapError(f"A {self.activity} has no maps. Only kernels are probed.")
        if self.status != "probed":
            cause = f"this launch was {self.status}. {self.reason}".strip()
            raise NoSuchMapError(f"{self.kernel} has no maps, as {cause}")
        raise NoSuchMapError(
            f"{self.kernel} has no map {name!r}. It has: {', '.join(self.maps) or 'none'}. "
            f"Run it under a probe that saves that map: -p {name}, if the probe has the same name."
        )


def _as_list(fields: Sequence[str] | None) -> Sequence[str] | None:
    return [fields] if isinstance(fields, str) else fields
