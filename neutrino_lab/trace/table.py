"""The entries of one hash map in one launch."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from neutrino_lab.probes.schema import MapSchema


@dataclass(frozen=True, eq=False)
class MapTable:
    """`columns` has a row for each key that was saved, sorted by key, and a column for each field.

    Values are exact: `u64` fields and unsigned sums are uint64, other integers int64, and floats
    float64. A histogram's column has `HISTOGRAM_BUCKETS` counts in each row. `dropped` counts the
    saves whose key found no room.
    """

    schema: MapSchema
    columns: dict[str, NDArray[Any]]
    dropped: int
