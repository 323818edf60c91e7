"""One kernel launch and its records."""

from collections.abc import Iterator, Mapping, Sequence

from neutrino_lab.trace.batch import Batch
from neutrino_lab.trace.metadata import KernelCode, LaunchInfo
from neutrino_lab.trace.records import MapRecords


class Launch:
    """`maps` is empty and `code` is None unless the launch was probed.

    `probes` maps the name of each probe that ran to its source.
    """

    def __init__(
        self,
        info: LaunchInfo,
        code: KernelCode | None = None,
        maps: Mapping[str, MapRecords] | None = None,
        probes: Mapping[str, str] | None = None,
    ) -> None:
        self.info = info
        self.code = code
        self.maps = dict(maps or {})
        self.probes = dict(probes or {})

    @property
    def dropped(self) -> int:
        return sum(records.dropped for records in self.maps.values())

    def batches(self, name: str, fields: Sequence[str] | None = None) -> Iterator[Batch]:
        records = self.maps[name]
        return (records.decode(blocks, fields) for blocks in records.block_runs())
