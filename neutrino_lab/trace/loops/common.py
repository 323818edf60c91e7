"""What the loops share: their decorator, and reading a record."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from neutrino_lab.probes.layout import HAS_HIGH_WORDS, HAS_LOW_WORDS, HAS_MASK, LEADER_CHANGE
from neutrino_lab.trace import cell_tables as column

Cells = NDArray[np.uint32]
Integers = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., object])

_MOST_LANES = 64

OPTIONS = {"error_model": "numpy"}


def inlined(function: F) -> F:
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(**options, **OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def lane_scratch(context: Any) -> Any:
    """Room on the stack for a number for each lane."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(types.int64), _MOST_LANES)

    return types.CPointer(types.int64)(), generate


@inlined
def word_at(cells: Cells, at: int, word: int) -> int:
    return np.int64(cells[np.uint64(at + (word >> 2)), word & 3])  # type: ignore[return-value]


@inlined
def value_at(cells: Cells, at: int, word: int, bits: int) -> int:
    low = word_at(cells, at, word)
    return low | word_at(cells, at, word + 1) << 32 if bits == 64 else low


@inlined
def stamp_at(cells: Cells, at: int) -> int:
    return word_at(cells, at, 0) >> 16 << 32 | word_at(cells, at, 1)


@inlined
def record_cells(tag: int, forms: Integers, warp_size: int) -> int:
    size: int = forms[tag & LEADER_CHANGE, column.CELLS] + ((tag & HAS_MASK) != 0)
    size += warp_size // 4 if tag & HAS_LOW_WORDS else 0
    return size + (warp_size // 4 if tag & HAS_HIGH_WORDS else 0)
