"""A Dataset's values for each warp, which are worked out only for the warps that are read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.streams import Heads
from neutrino_lab.trace.warp_starts import Origins, warp_column

#: Up to this many warps' values are read at once, so that a printed Dataset shows them.
_FEW_WARPS = 1 << 15


@dataclass
class WarpArray(BackendArray):
    """One of the arrays of `Warps`. As a variable of a file does, it becomes NumPy's when read."""

    name: str
    heads: Heads
    schema: MapSchema
    origins: Origins
    shape: tuple[int, int]
    dtype = np.dtype(np.int64)

    def wrapped(self) -> Any:
        if self.size <= _FEW_WARPS:
            return self._read((slice(None), slice(None)))
        lazy: Any = indexing.LazilyIndexedArray(self)
        lazy = indexing.CopyOnWriteArray(lazy)
        return indexing.MemoryCachedArray(lazy)  # type: ignore[no-untyped-call]

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> NDArray[np.int64]:
        chosen = [each.reshape(self.shape)[key] for each in self.heads]
        values = warp_column(
            self.name, Heads(*map(np.atleast_1d, chosen)), self.schema, self.origins
        )
        # A copy, as the decoder reads the counts and the user may change the Dataset's.
        return np.array(values, np.int64).reshape(chosen[0].shape)
