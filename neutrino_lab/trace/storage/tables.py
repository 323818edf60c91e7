"""A hash map in cells: its columns end to end, as 64-bit values, padded to a whole cell."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CELL_WORDS
from neutrino_lab.probes.schema import HISTOGRAM_BUCKETS, MapSchema
from neutrino_lab.trace.storage.extents import Extent
from neutrino_lab.trace.storage.folder import explained
from neutrino_lab.trace.table import MapTable

TABLE_ENCODING, TABLE_ENCODING_VERSION = "table", 1

_DTYPES = {"u": "<u8", "i": "<i8", "f": "<f8"}


def column_kinds(table: MapTable) -> str:
    """A letter for each column: unsigned, signed (i) or float."""
    return "".join(table.columns[field.name].dtype.kind for field in table.schema.fields)


def table_cells(table: MapTable) -> NDArray[np.uint32]:
    columns = (table.columns[field.name] for field in table.schema.fields)
    words = np.concatenate([c.astype(_DTYPES[c.dtype.kind]).ravel().view("<u4") for c in columns])
    return np.pad(words, (0, -len(words) % CELL_WORDS)).reshape(-1, CELL_WORDS)


class StoredColumns(Mapping[str, NDArray[Any]]):
    """The columns of a saved table, read when first used."""

    def __init__(self, schema: MapSchema, kinds: str, entries: int, cells: Extent) -> None:
        self._types = {
            field.name: np.dtype(
                (_DTYPES[kind], (HISTOGRAM_BUCKETS,) if field.role == "histogram" else ())
            )
            for field, kind in zip(schema.fields, kinds, strict=True)
        }
        self._entries, self.cells = entries, cells

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._columns,)

    @cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        starts = np.cumsum([0, *(self._entries * t.itemsize for t in self._types.values())])
        content = self.cells.read().tobytes()
        with explained(self.cells.folder.place):
            return {
                name: np.frombuffer(content, dtype, self._entries, start)
                for (name, dtype), start in zip(self._types.items(), starts, strict=False)
            }
