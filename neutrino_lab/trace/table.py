"""The entries of one hash map in one launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from neutrino_lab.probes.schema import HISTOGRAM_BUCKETS, MapSchema

#: The least and the greatest value that each bucket of a histogram counts.
BUCKET_LOWS = tuple(1 << bucket >> 1 for bucket in range(HISTOGRAM_BUCKETS))
BUCKET_HIGHS = tuple((1 << bucket) - 1 for bucket in range(HISTOGRAM_BUCKETS))


@dataclass(frozen=True, eq=False)
class MapTable:
    """`columns` has a row for each key that was saved, sorted by key, and a column for each field.

    Values are exact: `u64` fields and unsigned sums are uint64, other integers int64, and floats
    float64. A histogram's column has `HISTOGRAM_BUCKETS` counts in each row. `dropped` counts the
    saves whose key found no room.
    """

    schema: MapSchema
    columns: Mapping[str, NDArray[Any]]
    dropped: int

    @property
    def host_bytes(self) -> int:
        """The memory that the columns hold, unless they come from a saved trace."""
        is_held = isinstance(self.columns, dict)
        return sum(column.nbytes for column in self.columns.values()) if is_held else 0

    @property
    def entry_count(self) -> int:
        return len(self.columns[self.schema.fields[0].name])
